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
