import io
import zipfile

import pytest

from grading.classes import zipped
from warplab_grader.intake import downloads
from warplab_grader.intake.downloads import find_handins
from warplab_grader.intake.handins import read_files
from warplab_grader.intake.reading import Unreadable

LAYOUTS = {
    "canvas": (
        ["müllerzoë_LATE_12_900_05_gemm-1.ipynb", "王芳_7_901_a.ipynb", "王芳_7_902_helper.py", "doejo_8_text.html"],
        {"müllerzoë_12": ["05_gemm-1.ipynb"], "王芳_7": ["a.ipynb", "helper.py"], "doejo_8": []},
    ),
    "canvas, anonymous": (["LATE_anon_a1B2c_55_a.ipynb"], {"anon_a1B2c": ["a.ipynb"]}),
    "canvas, twice": (["jo_1_10_a.ipynb", "jo_1_9_a.ipynb"], {"jo_1": ["before_10_a.ipynb", "a.ipynb"]}),
    "a time of the student's own": (
        ["jo_1_9_timestamp.txt", "Al_2_assignsubmission_file/timestamp.txt"],
        {"jo_1": [], "Al_2": []},
    ),
    "moodle": (
        ["Zoë Müller_31_assignsubmission_file/a.ipynb", "Иван Ли_32_assignsubmission_file_/sub/b.ipynb"],
        {"Zoë Müller_31": ["a.ipynb"], "Иван Ли_32": ["sub/b.ipynb"]},
    ),
    "moodle, flat": (["علي حسن_31_assignsubmission_file_05_gemm.ipynb"], {"علي حسن_31": ["05_gemm.ipynb"]}),
    "moodle, one student": (["Jo Doe_3_assignsubmission_file/x/a.ipynb"], {"Jo Doe_3": ["x/a.ipynb"]}),
    "moodle, groups": (
        ["Default group_assignsubmission_file_a.ipynb", "Team 1_4_assignsubmission_file_b.ipynb"],
        {"Default group": ["a.ipynb"], "Team 1_4": ["b.ipynb"]},
    ),
    "one folder deeper": (
        ["README.md", "term 2/notes.txt", "term 2/jo/a.ipynb", "term 2/al/hw/b.ipynb"],
        {"jo": ["a.ipynb"], "al": ["hw/b.ipynb"]},
    ),
    "canvas, unzipped beside its zip": (["submissions.zip", "x/jo_1_9_a.ipynb"], {"jo_1": ["a.ipynb"]}),
    "folders": (["jo/a.ipynb", "jo/.ipynb_checkpoints/a.ipynb", "__MACOSX/jo/._a"], {"jo": ["a.ipynb"]}),
    "nbgrader": (["jo/gemm/a.ipynb", "jo/other/b.ipynb"], {"jo": ["a.ipynb"]}),
}


def listed(submissions):
    return {item.student: list(read_files(item.entries)[0]) for item in find_handins(submissions, "gemm").handins}


@pytest.mark.parametrize(("names", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_zipped_unpacked_and_zipped_again(names, expected, tmp_path):
    archive = zipped(tmp_path / "a.zip", dict.fromkeys(names, b"x"))
    zipfile.ZipFile(archive).extractall(tmp_path / "unpacked")
    again = zipped(tmp_path / "b.zip", {f"download/{name}": b"x" for name in names})
    assert listed(archive) == listed(tmp_path / "unpacked") == listed(again) == expected


def test_what_cannot_be_placed_is_listed_and_a_class_among_students_is_doubted(tmp_path):
    names = ["a.ipynb", "jo/a.ipynb", "jo/old/a.ipynb", "late/al/a.ipynb", "late/bo/a.ipynb"]
    download = find_handins(zipped(tmp_path / "a.zip", dict.fromkeys(names, b"x")), "gemm")
    assert [entry.name for entry in download.unplaced] == ["a.ipynb"]
    assert {item.student: "may hold 2 students" in item.doubt for item in download.handins} == {
        "jo": False,
        "late": True,
    }


def test_zips_within_zips_have_a_limit(tmp_path):
    data = b"x"
    for name in ("a.ipynb", *["a.zip"] * 20):
        data = zipped(io.BytesIO(), {name: data}).getvalue()
    (handin,) = find_handins(zipped(tmp_path / "a.zip", {"jo/a.zip": data}), "gemm").handins
    assert read_files(handin.entries) == ({}, ["a.zip is past the limit of 20 zips"])


def test_canvas_says_who_was_late(tmp_path):
    archive = zipped(tmp_path / "a.zip", dict.fromkeys(LAYOUTS["canvas"][0], b"x"))
    assert [item.student for item in find_handins(archive, "gemm").handins if item.is_late] == ["müllerzoë_12"]


def test_utf8_names_that_are_not_marked_as_such(tmp_path):
    archive = zipped(tmp_path / "a.zip", {"zoXXX/a.ipynb": b"x"})
    archive.write_bytes(archive.read_bytes().replace(b"XXX", "e\u0308".encode()))
    assert listed(archive) == {"zoë": ["a.ipynb"]}


@pytest.mark.parametrize("name", ["../out.txt", "jo/../../out.txt", "/etc/out.txt", "..\\out.txt", "C:\\out.txt"])
def test_a_zip_that_escapes_is_refused(name, tmp_path):
    with pytest.raises(Unreadable, match="escapes its folder"):
        listed(zipped(tmp_path / "a.zip", {"jo/a.ipynb": b"x", name: b"x"}))


def test_a_zip_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_CLASS_BYTES", 2**20)
    with pytest.raises(Unreadable, match="more than the limit of 1 MiB"):
        listed(zipped(tmp_path / "a.zip", {"jo/a.ipynb": bytes(2**21)}))


def test_faults_in_one_students_files_are_their_own(tmp_path):
    def inner(files):
        return zipped(io.BytesIO(), files).getvalue()

    good = inner({"work/a.ipynb": b"x"})
    files = {"good/a.zip": good, "cut/a.zip": good[:-9], "escapes/a.zip": inner({"../a.ipynb": b"x"})}
    files |= {"bomb/a.zip": inner({"a.ipynb": bytes(101 * 2**20)}), "large/a.ipynb": bytes(51 * 2**20)}
    archive = zipped(tmp_path / "a.zip", files)
    with zipfile.ZipFile(archive, "a") as adding:
        adding.writestr("rotten/a.ipynb", b"fresh")
    archive.write_bytes(archive.read_bytes().replace(b"fresh", b"stale"))
    read = {item.student: read_files(item.entries) for item in find_handins(archive, "gemm").handins}
    assert read.pop("good") == ({"a.ipynb": b"x"}, [])
    causes = {"cut": "corrupt", "escapes": "escapes", "bomb": "100 MiB", "large": "50 MiB", "rotten": "corrupt"}
    assert {name: (files, causes[name] in fault) for name, (files, (fault,)) in read.items()} == dict.fromkeys(
        causes, ({}, True)
    )


def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "inbox/jo").mkdir(parents=True)
    (tmp_path / "solution.ipynb").write_text("secret")
    (tmp_path / "inbox/jo/a.ipynb").symlink_to(tmp_path / "solution.ipynb")
    (tmp_path / "inbox/jo/folder").symlink_to(tmp_path)
    assert listed(tmp_path / "inbox") == {"jo": []}
