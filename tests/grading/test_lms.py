import csv
import io
import re
import unicodedata

import pytest

from warplab_grader.marking.results import Result
from warplab_grader.platforms.lms import BadGradebook, read_gradebook
from warplab_grader.platforms.lms.table import MAX_BYTES

ASSIGNMENT = "02_tiling-05_gemm"

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Notes,Quiz 1 (70),Lab 5: GEMM (71),Labs Current Score,Final Score
,,,,,,,Manual Posting,,
    Points Possible,,,,,,5.00,10.00,(read only),(read only)
"Müller, Zoë",1101,900001,zmuller,A,"two
lines; one, cell",4.50,,90,90
"Lee, Sam",1102,900002,slee1,A,,3.00,,60,60
"Lee, Sam",1103,900003,slee2,B,,,2.25,,
"O'Neil, Pat",1104,900004,pat@example.edu,B,,,,,
"""
WORKSHEET = """\
Identifier,Full name,ID number,Email address,Status,Grade,Maximum grade,Grade can be changed,\
Last modified (submission),Last modified (grade),Feedback comments
Participant 31,Zoë Müller,34,zoe@example.edu,Submitted,,10.00,Yes,"Monday, 3 March 2025, 9:15 AM",-,"two
lines; one, cell"
Participant 32,Sam Lee,900002,slee1@example.edu,Submitted,,10.00,Yes,-,-,
Participant 33,Sam Lee,900003,slee2@example.edu,Submitted,2.25,10.00,Yes,-,-,
Participant 34,Pat O'Neil,900004,pat@example.edu,No submission,,10.00,Yes,-,-,
"""
EXPORT = """\
First name,Last name,ID number,Institution,Email address,Quiz: Warps (Real),Assignment: GEMM (Real),\
Assignment: GEMM (Percentage),Assignment: GEMM (Feedback),GEMM total (Real),Course total (Real),\
Last downloaded from this course
Zoë,Müller,34,,zoe@example.edu,4.50,-,-,"two
lines; one, cell",-,5,1741000000
Sam,Lee,900002,,slee1@example.edu,3.00,-,-,,-,3,1741000000
Sam,Lee,900003,,slee2@example.edu,-,2.25,22.50 %,,2,2,1741000000
Pat,O'Neil,31,,pat@example.edu,-,-,-,,-,-,1741000000
"""
CLASSES = {
    "canvas": (CANVAS, {"müllerzoë_1101": 7.5, "leesam_1102": 0, "leesam_1103": None}),
    "worksheet": (WORKSHEET, {"Zoë Müller_31": 7.5, "Sam Lee_32": 0, "Sam Lee_33": None}),
    "export": (EXPORT, {"Zoë Müller_31": 7.5, "900002": 0, "slee2@example.edu": None}),
}


def parsed(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def saved(text, delimiter=",", ending="\r\n", cell=str, row=list, quoting=csv.QUOTE_MINIMAL):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows(row([cell(value) for value in values]) for values in parsed(text))
    return out.getvalue()


def results_of(scores, out_of=10):
    return [Result(name, "missing" if score is None else "graded", score, out_of, {}) for name, score in scores.items()]


@pytest.fixture
def read(tmp_path):
    def read(content, column=None, assignment=ASSIGNMENT):
        path = tmp_path / "grades.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_gradebook(path, assignment, column)

    return read


@pytest.fixture
def fill(read):
    def fill(content, scores, out_of=10):
        data, remarks = read(content).filled(results_of(scores, out_of))
        return parsed(data.decode("utf-8-sig")), "\n".join(remarks)

    return fill


def changes(before, after):
    """The new values, by the student's place in a class of four."""
    rows = enumerate(zip(parsed(before)[-4:], after[-4:], strict=True))
    return {place: new for place, pair in rows for old, new in zip(*pair, strict=True) if old != new}


@pytest.mark.parametrize(("kind", "index"), [("canvas", 7), ("worksheet", 5), ("export", 6)])
def test_only_the_graded_cells_change(fill, kind, index):
    text, scores = CLASSES[kind]
    expected = parsed(text)
    expected[-4][index], expected[-3][index] = "7.50", "0.00"
    rows, remarks = fill(text, scores)
    assert rows == expected
    assert "Filled 2 of 4 rows" in remarks
    assert re.search("Left as they were.*: missing; .*O'Neil", remarks)


def decimal_comma(cell):
    return re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell)


def without_blank_end(row):
    return row if row[-1] else without_blank_end(row[:-1])


RESAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16 tabs": lambda text: saved(text, "\t").encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "german excel": lambda text: saved(text, ";", cell=decimal_comma).encode("cp1252"),
    "quoted decimal commas": lambda text: saved(text, cell=decimal_comma),
    "misread as cp1252": lambda text: text.encode("utf-8-sig").decode("cp1252"),
    "sep line": lambda text: "sep=;\r\n" + saved(text, ";"),
    "colons": lambda text: saved(text, ":"),
    "cr": lambda text: saved(text, ending="\r", quoting=csv.QUOTE_ALL),
    "float ids": lambda text: saved(text, cell=lambda cell: re.sub(r"^(\d{4,}|3[14])$", r"\1.0", cell)),
    "grouped ids": lambda text: saved(text, cell=lambda cell: f"{int(cell):,}" if cell.isdecimal() else cell),
    "blank edges": lambda text: saved(text, row=lambda row: ["", *row, "", ""]) + ",,,\r\n\r\n",
    "ragged": lambda text: saved(text, row=without_blank_end),
    "title and footer": lambda text: f"Spring grades\n\n{text}Average\n",
}


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("resave", RESAVES)
def test_a_resaved_sheet_gives_the_same_upload(read, kind, resave):
    text, scores = CLASSES[kind]
    results = results_of(scores)
    assert read(RESAVES[resave](text)).filled(results)[0] == read(text).filled(results)[0]


@pytest.mark.parametrize(
    ("kind", "folder", "place"),
    [
        ("canvas", "leesam_LATE_1103", 2),
        ("canvas", "1103", 2),
        ("canvas", "0900003", 2),
        ("canvas", "SLee2", 2),
        ("canvas", "pat@example.edu", 3),
        ("canvas", "zoe_muller", 0),
        ("canvas", unicodedata.normalize("NFD", "Müller, Zoë"), 0),
        ("canvas", "teamred_1104", 3),
        ("canvas", "Sam Lee", None),
        ("canvas", "Lee", None),
        ("canvas", "oneilpat_7777", None),  # a namesake from another section
        ("canvas", "oneilpat_1101", None),
        ("canvas", "Ann Other_1101", None),  # a Moodle participant
        ("canvas", "anon_1101", None),
        ("worksheet", "Sam Lee_33", 2),
        ("worksheet", "Participant_33", 2),
        ("worksheet", "Pat ONeil_34", 3),
        ("worksheet", "34", 0),  # an ID number, though there is also a participant 34
        ("worksheet", "33", None),
        ("worksheet", "Team Red_33", None),
        ("export", "Zoë Müller_31", 0),  # though 31 is Pat's ID number
        ("export", "Participant_31", None),
        ("export", "Sam Lee_900002", None),
    ],
)
def test_matching(fill, kind, folder, place):
    text = CLASSES[kind][0]
    rows, remarks = fill(text, {folder: 9})
    assert changes(text, rows) == ({} if place is None else {place: "9.00"})
    assert place is not None or re.search(f"{folder}.*Enter its 9 by hand", remarks)


@pytest.mark.parametrize(
    ("name", "folder", "other"),
    [("王, 小明", "小明王", "王小"), ("Иванова, Анна", "анна иванова", "Иванова"), ("राम, सिंह", "सिंह राम", "रमा सिंह")],
)
def test_names_in_any_script(fill, name, folder, other):
    text = CANVAS.replace("O'Neil, Pat", name)
    assert changes(text, fill(text, {folder: 9, other: 1})[0]) == {3: "9.00"}


def test_an_id_matches_when_the_encoding_lost_the_name(fill):
    rows, _ = fill(WORKSHEET.replace("Pat O'Neil", "王小明").encode("cp1252", "replace"), {"王小明_34": 9})
    assert rows[-1][5] == "9.00"


def test_a_number_or_login_that_fits_two_students_goes_to_neither(fill):
    text = CANVAS.replace("900004", "1101").replace("slee1", "lee_1103")
    rows, remarks = fill(text, {"1101": 9, "lee_1103": 8})
    assert changes(text, rows) == {}
    assert remarks.count("could be") == 2


def test_a_short_serial_number_is_not_taken_for_a_canvas_id(fill):
    text = CANVAS.replace("1104", "2")
    assert changes(text, fill(text, {"student_2": 9})[0]) == {}


def test_two_results_for_one_row(fill):
    rows, remarks = fill(EXPORT, {"Pat O'Neil_1": 9, "Pat O'Neil_2": None, "Zoe Muller": 1, "zoe@example.edu": 8})
    assert changes(EXPORT, rows) == {0: "8.00"}
    assert "None was used" in remarks and "Only 'zoe@example.edu' was used" in remarks


def test_a_namesake_whom_moodle_cannot_identify_still_makes_a_name_ambiguous(fill):
    rows, remarks = fill(f"{EXPORT}Pat,O'Neil\n", {"Pat O'Neil_5": 9})
    assert rows == parsed(EXPORT) and "could be" in remarks and "left out: 'Pat'" in remarks


def test_a_moodle_group_gets_one_score_for_its_members(fill):
    groups = iter(["Group", "Team A", "Team B", "Team A", "Default group"])
    text = saved(WORKSHEET, row=lambda row: [*row[:5], next(groups), *row[5:]])
    assert changes(text, fill(text, {"Team A_32": 9})[0]) == {0: "9.00", 2: "9.00"}
    assert changes(text, fill(text, {"Default group": 7})[0]) == {3: "7.00"}


@pytest.mark.parametrize(
    ("header", "row", "folder"),
    [
        (
            "ID;Vollständiger Name;Status;Bewertung;Bestwertung;Bewertung kann geändert werden;Geändert (Bewertung)",
            "Teilnehmer/in7;Jo Weiß;Abgegeben;;20,00;Ja;-",
            "Jo Weiß_7",
        ),
        (
            "識別子;氏名;状態;評点;最大評点;変更可能;最終更新 (評定)",
            "参加者7;山田 花;提出済み;;20.00;はい;-",
            "山田 花_7",
        ),
        ("पहचान;नाम;स्थिति;अंक;अधिकतम;बदलाव;संशोधित (अंक)", "प्रतिभागी 7;राम सिंह;जमा;;20.00;हाँ;-", "राम सिंह_7"),
        (
            "Identifier;Status;Grade;Maximum Grade;Grade can be changed;Last modified (grade)",
            "Participant 7;Submitted;;20.00;Yes;-",
            "Participant_7",
        ),
    ],
)
def test_translated_and_anonymous_worksheets(fill, header, row, folder):
    rows, remarks = fill(f"{header}\n{row}\n", {folder: 2}, out_of=3)
    assert rows == [header.split(";"), row.replace(";;", ";13.33;").replace(",", ".").split(";")]
    assert "out of 3 were scaled to the sheet's maximum of 20" in remarks


def test_a_total_is_not_picked_in_a_language_that_we_do_not_know(read):
    text = "名,姓,メール,課題: 行列 (実データ),コース合計 (実データ)\n花,山田,hana@example.edu,-,-\n"
    assert read(text).column == "課題: 行列 (実データ)"
    with pytest.raises(BadGradebook, match="--column"):
        read(text.replace("課題: 行列 (実データ),", "").replace("-,", ""))


def canvas_with(*titles):
    numbered = ",".join(f"{title} ({number})" for number, title in enumerate(titles, 70))
    return f"Student,ID,Section,{numbered},Final Score\nPoints Possible,,{',10' * len(titles)},(read only)\nA,1,S\n"


@pytest.mark.parametrize(
    ("titles", "assignment", "column", "chosen"),
    [
        (["Anything"], ASSIGNMENT, None, 0),
        (["GEMM", "Notebook 02_tiling-05_gemm"], ASSIGNMENT, None, 1),
        (["GEMM quiz", "Lab 5 - gemm"], ASSIGNMENT, None, 1),
        (["HW 10", "HW 1"], "hw01", None, 1),
        (["Lab 10", "Lab 1"], ASSIGNMENT, "lab 1", 1),
        (["GEMM", "Final project"], ASSIGNMENT, "final", 1),
        (["GEMM", "GEMM"], ASSIGNMENT, "(71)", 1),
        (["Naive GEMM", "Scan"], ASSIGNMENT, None, "no column is named like"),
        (["Lab 1", "Scan"], "lab_2", None, "no column is named like"),
        (["GEMM", "GEMM"], ASSIGNMENT, None, "several columns"),
        (["Lab 1", "Lab 2"], ASSIGNMENT, "lab", "several columns"),
        (["GEMM"], ASSIGNMENT, "Final Score", "is a total"),
        (["GEMM"], ASSIGNMENT, "scan", "no column matches"),
    ],
)
def test_choosing_the_column(read, titles, assignment, column, chosen):
    if isinstance(chosen, int):
        assert read(canvas_with(*titles), column, assignment).column == f"{titles[chosen]} ({70 + chosen})"
    else:
        with pytest.raises(BadGradebook, match=chosen) as refusal:
            read(canvas_with(*titles), column, assignment)
        assert str(refusal.value).splitlines()[1:] == [f"  {title} ({n})" for n, title in enumerate(titles, 70)]


@pytest.mark.parametrize("column", ["Course total", "GEMM total", "Percentage", "Feedback", "ID number"])
def test_moodle_columns_that_take_no_points_are_refused(read, column):
    with pytest.raises(BadGradebook, match="does not take points"):
        read(EXPORT, column)


def test_scaling(fill):
    rows, remarks = fill(CANVAS.replace("10.00", '"1.000,00"'), {"1104": 9})
    assert (rows[2][7], rows[-1][7]) == ("1000.00", "900.00")
    assert "scaled" in remarks and "scaled" not in fill(CANVAS, {"1104": 9})[1]
    assert "Check that the column is out of 10" in fill(EXPORT, {"31": 9})[1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CANVAS.replace("2.25", "EX"), "is excused"),
        (CANVAS.replace("2.25", "N/A"), "is not assigned"),
        (WORKSHEET.replace("2.25,10.00,Yes", "2.25,10.00,No"), "cannot be changed"),
    ],
)
def test_excused_and_locked_grades_stay(fill, text, said):
    rows, remarks = fill(text, {"900003": 9})
    assert rows == parsed(text) and said in remarks


def test_remarks_name_replaced_unfinished_and_excessive_scores(read):
    sheet = read(WORKSHEET)
    results = [Result("Sam Lee_33", "needs_review", 9, 10, {}), Result("Sam Lee_32", "graded", 11, 10, {})]
    remarks = "\n".join(sheet.filled(results)[1])
    assert "Sam Lee (33) had 2.25" in remarks and "needs_review" in remarks and "out of range" in remarks
    assert parsed(sheet.filled([])[0].decode("utf-8-sig")) == parsed(WORKSHEET)


def test_formulas_stay_text_and_the_importer_still_matches(fill):
    rows, _ = fill(EXPORT.replace("Pat,", "=1+1,").replace("pat@", "+pat@").replace("3.00", "-3.00"), {"31": 9})
    assert (rows[-1][0], rows[-1][4], rows[-1][5], rows[2][5]) == ("'=1+1", " +pat@example.edu", "-", "-3.00")
    rows, _ = fill(WORKSHEET.replace("two\n", "- good\n").replace("Pat O'Neil", "@Pat"), {})
    assert rows[1][-1].startswith(" - good") and rows[-1][:2] == ["Participant 34", "'@Pat"]
    rows, remarks = fill(CANVAS.replace("O'Neil, Pat", '=""=Pat""').replace("Notes", "+Notes"), {"pat_1104": 9})
    assert rows[-1][:2] == ["'=Pat", "1104"] and rows[-1][6] == "9.00" and "'+Notes' was left out" in remarks


def test_canvas_with_separate_name_columns(read):
    text = "LastName,FirstName,ID,SIS Login ID,Section,GEMM (7)\r\nPoints Possible,,,,,10\r\nLee,Sam,5,sl,A,"
    assert read("\ufeff" + text).filled(results_of({"Sam Lee": 9}))[0] == f"{text}9.00\r\n".encode()


def test_scientific_notation_and_a_row_of_sums(fill):
    rows, _ = fill(CANVAS.replace("10.00", "2.0E+01").replace("1104", "1.104E+03"), {"oneilpat_1104": 9})
    assert (rows[-1][1], rows[-1][7]) == ("1104", "18.00")
    rows, remarks = fill(f"{EXPORT}Total,,1800070,,,7.5\n", {})
    assert rows == parsed(EXPORT) and "left out: 'Total'" in remarks


def test_a_long_online_text_is_kept(fill):
    assert len(fill(WORKSHEET.replace("two\n", "x" * 200_000), {})[0][1][-1]) > 200_000


REFUSALS = {
    "workbook": b"PK\x03\x04\x14\x00",
    "binary": b"\x89PNG\r\n\x1a\n\0\0\0",
    "limit of 8 MiB": b"a" * (MAX_BYTES + 1),
    "empty": b"",
    "encoding": CANVAS.replace("Müller, Zoë", "Иванова").encode("cp1251"),
    "not a Canvas gradebook": "student,score,max_score\nann,1,2\n",
    "no students": CANVAS[: CANVAS.index('"M')],
    "line 8 has an unmatched quotation mark": CANVAS.replace('Pat"', "Pat"),
    "under no header": WORKSHEET.replace("Zoë Müller", "Müller, Zoë"),
    "not a whole number": CANVAS.replace("1104", "1.104E+14"),
    "2 rows have the id 1102": CANVAS.replace("1103", "1102"),
    "from Student to Section": CANVAS.replace("Student,ID", "ID,Student"),
    "not the first": saved(WORKSHEET, row=lambda row: row[::-1]),
    "ambiguous": CANVAS.replace("10.00", '"1,000"'),
    "not Scale": WORKSHEET.replace("10.00", "Fail Pass"),
    'display type "Real"': EXPORT.replace("(Real)", "(Letter)"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_file_and_the_cause(read, cause):
    with pytest.raises(BadGradebook, match=f"^grades.csv: .*{cause}"):
        read(REFUSALS[cause])


def test_a_missing_file(tmp_path):
    with pytest.raises(BadGradebook, match="cannot be read"):
        read_gradebook(tmp_path / "absent.csv", ASSIGNMENT)
