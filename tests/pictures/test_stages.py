"""The picture of Triton's stages. It must hold for every Triton that we support."""

import html
import linecache
import re

import numpy as np
import pytest
from numba import cuda

import warplab
from support import define
from warplab.views.pictures.picture import NoSuchPicture
from warplab.views.pictures.stage_rows import Row, layouts_of, read_stages
from warplab.views.pictures.subject import Subject

SOURCE = """\
import triton
import triton.language as tl

@triton.jit
def root(values):
    return tl.sqrt_rn(values)

@triton.jit
def kernel(x, out, n):
    at = tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)  # <script>alert("&")</script>
    for start in range(0, n, 128):
        values = tl.load(x + start + at, mask=start + at < n, other=0.0)
        total += root(values)
    largest = tl.max(total)
    tl.store(out, largest)

def launch(x, out):
    kernel[(1,)](x, out, x.size, num_warps=1)
"""
ROOT, LOOP, LOAD, LARGEST, STORE = 6, 12, 13, 15, 16


def profiled(folder, source=SOURCE, size=256):
    folder.mkdir(exist_ok=True)
    return warplab.profile(define(source, folder, "launch"), np.ones(size, np.float32), np.ones(1, np.float32))


def page_of(picture):
    return picture._repr_mimebundle_()[0]["text/html"]


def lines_with(rows, text):
    return {row.place and row.place[1] for row in rows if text in row.text}


@pytest.mark.parametrize("folder", ["plain", "Zoë's (2nd) try"])
def test_each_stage_is_traced_to_the_users_lines(tmp_path, folder):
    source = SOURCE.replace("alert", f"alert{len(folder)}")  # a build of its own, not the cache's
    stages = read_stages(Subject(profiled(tmp_path / folder, source)._run, None).stages)
    expected = {
        "Triton IR": {"tt.load": LOAD, "scf.for": LOOP, "sqrt": ROOT, '"tt.reduce"': LARGEST, "tt.store": STORE},
        "GPU IR": {"tt.load": LOAD, "scf.for": LOOP, "sqrt": ROOT, "maxnumf": LARGEST, "module": None},
        "LLVM IR": {"ld.global": LOAD, "st.global": STORE, "= tail call i32 @llvm.nvvm.shfl": LARGEST},
        "PTX": {"ld.global": LOAD, "sqrt": ROOT, "shfl": LARGEST, "st.global": STORE, ".reg": None},
    }
    assert list(stages) == list(expected)
    for name, rows in stages.items():
        assert {text: lines_with(rows, text) for text in expected[name]} == {
            text: {line} for text, line in expected[name].items()
        }
        assert not any(re.search(r"loc\(|#loc|!dbg|\.loc|standard\.py", row.text) for row in rows)
    assert len({row.place[0] for rows in stages.values() for row in rows if row.place}) == 1


@pytest.mark.parametrize(("size", "loads"), [(256, "1 × ld.global.v4.b32"), (255, "4 × ld.global.b32")])
def test_a_chosen_line_is_opened_with_its_layout(tmp_path, size, loads):
    profile = profiled(tmp_path, size=size)
    picture = profile.stages("tl.load( x")
    assert picture == profile.stages(LOAD) == profile.stages(np.int64(LOAD))
    for shown in (repr(picture), html.unescape(page_of(picture))):
        assert loads in shown
        assert "sizePerThread = [4]" in shown
    assert "tt.store" not in repr(picture)
    assert re.findall(r"<details open>.*?(\d+)  </span>", page_of(picture)) == [str(LOAD)]
    assert "<details open" not in page_of(profile.stages())


def test_the_page_has_the_whole_listings_and_no_markup_of_the_users(tmp_path):
    page = page_of(profiled(tmp_path).stages())
    assert re.findall("The whole ([^:]+):", page) == ["Triton IR", "GPU IR", "LLVM IR", "PTX"]
    assert set(re.findall(r"<(\w+)", page)) <= {"div", "span", "b", "details", "summary"}
    assert "&lt;script&gt;" in page
    assert "tensor&lt;128xf32&gt;" in page


@pytest.mark.parametrize("line", [2, 999, -1, True, 13.0, "", "tl.dot", [13]])
def test_a_wrong_line_gets_the_choices(tmp_path, line):
    with pytest.raises(NoSuchPicture, match=rf"Choose from:\n(.*\n)*  line {LOAD}  values = tl.load"):
        profiled(tmp_path).stages(line)


def test_it_prefers_tritons_launch_and_refuses_any_other(tmp_path):
    launch = define(SOURCE, tmp_path, "launch")

    @cuda.jit
    def fill(x):
        for i in range(x.size):
            x[i] = 1

    def both(x, out):
        fill[1, 1](x)
        launch(x, out)

    profile = warplab.profile(both, np.ones(4096, np.float32), np.ones(1, np.float32))
    assert "made of kernel" in repr(profile.stages())
    with pytest.raises(NoSuchPicture, match="fill is not a Triton kernel"):
        profile.stages(launch=0)


def test_a_blank_kernel_shows_its_card(tmp_path):
    profile = profiled(tmp_path, SOURCE.replace("tl.store(out, largest)", "raise NotImplementedError()"))
    assert profile.stages("tl.store") is profile


def test_a_cached_build_shows_the_source_that_is_running_now(tmp_path):
    texts = []
    for session in ("first", "second"):
        texts.append(repr(profiled(tmp_path / session).stages()))
        (tmp_path / session / "answer_0.py").unlink()
        linecache.clearcache()
    assert texts[0] == texts[1]
    assert "        total += root(values)" in texts[1]


def test_a_long_kernel_makes_a_bounded_page(tmp_path):
    steps = "".join(f"    total = total * total + {step}.5\n" for step in range(200))
    source = SOURCE.replace("128", "512").replace("    largest =", f"{steps}    largest =")
    picture = profiled(tmp_path, source).stages("tl.store")
    assert len(page_of(picture)) < 1_000_000
    assert "more rows" in page_of(picture)
    assert "1 × st.global.b32" in page_of(picture)
    assert len(repr(picture)) < 20_000


def test_a_layout_brings_those_that_it_is_made_from():
    whole = [
        Row("#blocked = #ttg.blocked<{}>"),
        Row("#blocked1 = #ttg.blocked<{}>"),
        Row("#a = <{parent = #blocked1}>"),
    ]
    assert layouts_of([Row("tensor<4xf32, #a>")], whole) == whole[1:]
