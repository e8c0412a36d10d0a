"""A combination's folder, and the table that is gathered from all of them."""

import io
import os
from functools import partial
from itertools import count

import pytest

from cobaltlike.faults import Fault
from cobaltlike.sweep import Combination, Report
from cobaltlike.sweep._plan import Plan, Step
from cobaltlike.sweep._receipts import Origin
from cobaltlike.sweep._results import Results

STEP = Step("a", "x", get=("out/*.csv", "tree"))
FILES = ("out/1.csv", "out/2.csv", "out/3.csv", "tree/x", "tree/y")


def results_of(base, *steps):
    return Results(base, Plan({}, "r", steps, {"queue": "default", "nodes": 1, "attrs": {}}))


def move_in(results, text, files=FILES):
    step, download = results.begin()[0], results.notes / text
    for name in files:
        (download / name).parent.mkdir(parents=True, exist_ok=True)
        (download / name).write_text(text)
    results.accept(step, download, {}, 1)


@pytest.mark.parametrize("is_redone", [False, True])
def test_outputs_count_only_once_all_have_moved_in(tmp_path, monkeypatch, is_redone):
    rename, allowed = os.rename, [99]

    def rename_or_die(source, target):
        allowed[0] -= 1
        if allowed[0] < 0:
            raise SystemExit
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_or_die)
    for moves in count():
        base, allowed[0] = tmp_path / str(moves), 99
        results = results_of(base, STEP)
        if is_redone:
            move_in(results, "old")
            (results.folder / "out/2.csv").unlink()
        allowed[0] = moves
        try:
            move_in(results, "new")
            break
        except SystemExit:
            assert list(results.due()) == ["a"]
    assert moves == (8 if is_redone else 4) and not results.due()
    assert {(results.folder / name).read_text() for name in FILES} == {"new"}


def test_outputs_that_no_job_made_are_set_aside(tmp_path):
    results = results_of(tmp_path, Step("a", "x", get=("x",)))
    results.folder.mkdir()
    (results.folder / "x").write_text("by hand")
    assert results.due() == {"a": "it did not make x"}
    move_in(results, "made", ["x"])
    assert (results.folder / ".sweep/stale/1/x").read_text() == "by hand" and not results.due()


def test_a_step_does_not_replace_the_output_of_another(tmp_path):
    results = results_of(tmp_path, Step("a", "x", get=("a*",)), Step("b", "x", get=("*b",)))
    move_in(results, "first", ["ab"])
    with pytest.raises(Fault, match="ab is already there, from another step"):
        move_in(results, "second", ["ab"])
    assert (results.folder / "ab").read_text() == "first"


def table(tmp_path, *files, state="done"):
    combinations = []
    for number, content in enumerate(files, start=1):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "x.csv").write_bytes(content)
        gathered = partial(dict, {folder / "x.csv": Origin()})
        combinations.append(Combination({"n": str(number)}, folder, state, _gathered=gathered))
    Report("test", tuple(combinations)).write_csv(text := io.StringIO())
    head, *rows = text.getvalue().splitlines()
    return [head.removesuffix(",job,nodes,image_digest"), *(row[:-3] for row in rows)]


def test_rows_follow_their_parameters_under_the_union_of_the_headings(tmp_path):
    files = b"n,a\n1,10\n1,11\n", b"b,a\n20,21\n", b"n,state\n9,solid\n", b""
    assert table(tmp_path, *files) == [
        "n,state,a,b,n_2,state_2",
        "1,done,10,,,",
        "1,done,11,,,",
        "2,done,21,20,,",
        "3,done,,,9,solid",
        "4,done,,,,",
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfa,b\r\n1,2\r\n\r\n",
        b"a;b\n1;2",
        b"\na\tb\n1\t2\n",
        b'a, b,\n1, "2",\na,b,\n',
        b"# made by bench\na,b\n1,2\n",
    ],
)
def test_files_are_read_as_programs_write_them(tmp_path, content):
    assert table(tmp_path, content) == ["n,state,a,b", "1,done,1,2"]


def test_no_cell_is_a_formula_and_numbers_stay_numbers(tmp_path):
    assert table(tmp_path, b"=h,b,c,d,e,f\n=1+1,-1.5e-3,-1+1,@x,a;=1,\x1b[0m\n") == [
        "n,state,'=h,b,c,d,e,f",
        "1,done,'=1+1,-1.5e-3,'-1+1,'@x,a;'=1,\\x1b[0m",
    ]


def test_a_combination_that_is_not_done_adds_no_figures(tmp_path):
    assert table(tmp_path, b"a\n1\n", state="failed") == ["n,state", "1,failed"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2\n3,4\n", "line 1: the first row must name the columns"),
        (b"a\n1\n2,3\n", "line 3: the first row names only 1 column"),
        (b"A title,,\na,b,c\n1,2,3\n", "line 2: the first row names only 1 column"),
        (b'a\n"1\n2\n', "line 3: unexpected end of data"),
    ],
)
def test_a_file_that_is_no_table_is_named(tmp_path, content, message):
    with pytest.raises(Fault, match=f"x.csv {message}"):
        table(tmp_path, content)
