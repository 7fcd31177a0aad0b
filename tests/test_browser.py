import re

import nbformat
from playwright.sync_api import expect

from browser import PATIENCE_MS, cell_with, find_browser, lab_server, open_notebook, run_all, type_into
from support import RACY, TILED


def test_a_student_types_an_answer_and_sees_the_verdict(tmp_path):
    find_browser()
    with lab_server(tmp_path) as address, open_notebook(address, "02_tiling/05_gemm") as page:
        run_all(page)
        verdict = cell_with(page, "warplab.check(matmul)").locator(".warplab")
        expect(verdict).to_contain_text("matmul: not attempted")
        expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)

        for answer, expected in ((RACY, "Race on shared array"), (TILED, "matmul: correct, full marks")):
            type_into(page, cell_with(page, "def matmul_kernel"), answer)
            page.keyboard.press("Shift+Enter")
            page.keyboard.press("Shift+Enter")
            expect(verdict).to_contain_text(expected, timeout=PATIENCE_MS)
        expect(verdict).to_contain_text("Modelled time")

        for answer, expected in (
            (TILED.replace("out):", "out)"), "the old definition is being judged"),
            (f"\n\n{RACY}", f"line {RACY[: RACY.index('total +=')].count(chr(10)) + 3}  thread"),
        ):
            type_into(page, cell_with(page, "def matmul_kernel"), answer)
            page.keyboard.press("Shift+Enter")
            cell_with(page, "warplab.check(matmul)").locator(".cm-content").click()
            page.keyboard.press("Shift+Enter")
            expect(verdict).to_contain_text(expected, timeout=PATIENCE_MS)


# Pictures that are shrunk by more than a sixth, and pictures and tables that pass the edge of their output.
UNREADABLE = """() => [...document.querySelectorAll(".warplab img, .warplab table")].filter((item) => {
    const box = item.getBoundingClientRect(), room = item.closest(".warplab").getBoundingClientRect();
    return box.width && (box.right > room.right + 1 || box.width < 0.84 * (item.getAttribute("width") ?? 0));
}).map((item) => item.alt ?? item.innerText)"""


def test_pictures_and_tables_fit_a_narrow_window(tmp_path):
    find_browser()
    with (
        lab_server(tmp_path, "JupyterLab Dark") as address,
        open_notebook(address, "02_tiling/02_transpose", width=900) as page,
    ):
        expect(page.locator(".jp-FileBrowser")).to_be_visible()
        run_all(page)
        assert page.locator(".warplab img:visible").count() >= 4
        assert page.evaluate(UNREADABLE) == []
        page.set_viewport_size({"width": 1600, "height": 900})
        expect(page.locator("img[class*=warplab-under]:visible, .warplab thead:not(:visible)")).to_have_count(0)


STEPPED = """\
import numpy as np, warplab
kernel = warplab.cuda_c('''__global__ void k(float *x) {
    __shared__ float tile[64];
    int t = threadIdx.x;
    tile[t] = x[64 * blockIdx.x + t];
    __syncthreads();
    x[64 * blockIdx.x + t] = tile[63 - t];
    if (blockIdx.x == 1 && t == 5) tile[t] = 0;
}''')["k"]
warplab.profile(kernel[2, 64], np.arange(100, 228, dtype=np.float32)).stepper()"""


def test_a_student_steps_through_a_block_and_finds_a_race(tmp_path):
    find_browser()
    (tmp_path / "workspace").mkdir()
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(STEPPED)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "workspace" / "stepper.ipynb")
    with lab_server(tmp_path) as address, open_notebook(address, "stepper") as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        cell_with(page, "stepper").locator(".cm-content").click()
        page.keyboard.press("Shift+Enter")
        stepper = page.locator(".warplab-stepper")
        cells, story = stepper.locator(".tiles .cell"), stepper.locator(".story")

        def expect_text(part, text):
            expect(part).to_contain_text(text, timeout=PATIENCE_MS)

        expect_text(stepper, "Step 1 of 2, from the start to the barrier on line 5")
        expect(cells).to_have_text([str(value) for value in range(100, 164)])
        cells.nth(5).hover()
        expect_text(story, "tile[5] = 105Written on line 4 by thread 5.")

        stepper.get_by_role("button", name="Next ▶").click()
        expect_text(story, "Read on line 6 by thread 58.")
        expect(stepper.locator(".tiles .read")).to_have_count(64)

        stepper.get_by_label("Block x").fill("1")
        page.keyboard.press("Enter")
        expect_text(stepper, "A race on 1 element.")
        expect(cells.nth(5)).to_have_class(re.compile("race"))
        expect_text(story.locator(".alarm"), "thread 58 reads it on line 6")
        expect_text(story.locator(".alarm"), "thread 5 writes it on line 7")

        cells.nth(5).click()
        page.keyboard.press("ArrowRight")
        expect_text(story, "tile[6] = 170")
        page.keyboard.press("PageUp")
        expect_text(stepper, "Step 1 of 2")

        expect(page.locator(".warplab-progress, [data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
        assert [url for url in requested if not url.removeprefix("blob:").startswith((address, "data:"))] == []

        still = page.locator(".warplab-still")
        expect(still).to_be_hidden()
        page.get_by_role("menuitem", name="Kernel", exact=True).click()
        page.locator(".lm-Menu-item[data-command='kernelmenu:restart']").click()
        page.locator(".jp-Dialog .jp-mod-accept").click()
        expect(still).to_be_visible(timeout=PATIENCE_MS)
        expect(stepper).to_be_hidden()
        with page.expect_response(lambda response: response.request.method == "PUT" and "contents" in response.url):
            page.keyboard.press("Control+s")
        page.reload()
        expect(still.locator("img:visible")).to_have_count(1, timeout=PATIENCE_MS)
        expect(page.get_by_text("model not found")).to_have_count(1, timeout=PATIENCE_MS)
        expect(page.get_by_text("model not found")).to_be_hidden()

        for code, said in (
            ("import numpy, warplab; numpy.zeros(10**16)", "MemoryError"),
            ("import time; print('...'); time.sleep(200)", "stopped"),
        ):
            type_into(page, cell := page.locator(".jp-CodeCell").last, code)
            page.keyboard.press("Control+Enter")
            if said == "stopped":
                expect_text(cell.locator(".jp-OutputArea"), "...")
                page.locator("[data-command='notebook:interrupt-kernel']").first.click()
            expect_text(error := cell.locator("[data-mime-type='application/vnd.jupyter.stderr']"), said)
            assert "\n" not in error.inner_text().strip()
