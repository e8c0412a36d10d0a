"""A result counts only for the setup that made it."""

import json
import os

import pytest

from cobaltlike.cli.main import run as command
from cobaltlike.faults import Fault

HEAD = "parameters: {n: [1, 2]}\nresults: r/{n}\ngather: '*.csv'\nretries: 0\n"
STEPS = """\
steps:
  - {name: build, put: [source], run: make, get: [program]}
  - {name: measure, needs: [build], run: "figure\\nold", get: [out.csv]}
  - {name: other, run: x, get: [other]}
"""
LARGE_BYTES = 16 * 2**20 + 1


@pytest.fixture
def sweep(bench):
    (bench.folder / "source").write_text("one")
    return bench.write(HEAD, STEPS)


def standing(sweep):
    return [(each.state, each.reason) for each in sweep.status().combinations]


def redone(bench, sweep):
    """The steps that a run carries out for n=1."""
    bench.steps.clear()
    assert sweep.run().ok and sweep.status().ok
    return [name for parameters, name in bench.steps if parameters["n"] == "1"]


def kept(bench, name):
    return [path.read_text() for path in sorted(bench.folder.glob(f"r/1/.sweep/stale/*/{name}"))]


@pytest.mark.first_case
@pytest.mark.parametrize(
    ("head", "what"),
    [
        (HEAD + "image: other", "image"),
        (HEAD + "nodes: 2", "nodes"),
        (HEAD + "attrs: {cluster: west}", "attrs"),
        (HEAD + "queue: second", "queue"),
        (HEAD.replace("[1, 2]", "[1, 2], mode: fast"), "parameters"),
    ],
)
def test_another_setup_redoes_every_step_and_keeps_the_old_outputs(bench, sweep, head, what):
    bench.add_image_and_queue("other", "second")
    sweep.run()
    bench.write(head, STEPS)
    report = sweep.status()
    assert standing(sweep) == [("pending", f"step build is stale: {what} changed")] * 2
    assert [(each.jobid, each.attempts) for each in report.combinations] == [(None, 0)] * 2
    assert not report.ok and "figure" not in report.rows()[0]
    assert redone(bench, sweep) == ["build", "measure", "other"]
    assert kept(bench, "out.csv") == ["figure\nold"]
    assert redone(bench, sweep) == []


def test_what_makes_no_result_redoes_nothing(bench, sweep):
    bench.write(HEAD + "attrs: {cluster: west, power: rack}", STEPS).run()
    os.utime(bench.folder / "source", (1, 1))
    os.utime(bench.folder / "r/1/program", (1, 1))
    bench.write(HEAD + "attrs: {power: rack, cluster: west}\nwalltime: 30\nproject: p", STEPS)
    assert redone(bench, sweep) == []


@pytest.mark.first_case
@pytest.mark.parametrize(
    ("old", "new", "reason", "steps"),
    [
        ("run: make", "run: make -j", "build is stale: run changed", ["build", "measure"]),
        ("nold", "nnew", "measure is stale: run changed", ["measure"]),
        ("run: x", "run: x, processes: 1", "other is stale: processes changed", ["other"]),
        ("run: x", "run: x, needs: build", "other is stale: needs changed", ["other"]),
        ("[other]", "[other, more]", "other is stale: get changed", ["other"]),
    ],
)
def test_a_changed_step_is_redone_with_those_that_need_it(bench, sweep, old, new, reason, steps):
    sweep.run()
    bench.write(HEAD, STEPS.replace(old, new))
    assert standing(sweep) == [("pending", f"step {reason}")] * 2
    assert redone(bench, sweep) == steps


@pytest.mark.parametrize("size", [3, LARGE_BYTES])
def test_an_input_of_the_same_size_and_time_is_compared_by_its_content(bench, sweep, size):
    def write(letter):
        (bench.folder / "source").write_bytes(letter.rjust(size))
        os.utime(bench.folder / "source", (1, 1))

    write(b"a")
    sweep.run()
    write(b"b")
    assert standing(sweep) == [("pending", "step build is stale: an input changed")] * 2
    assert redone(bench, sweep) == ["build", "measure"]


def test_an_input_behind_a_link_to_a_folder_is_compared_too(bench):
    for name in ("source", "elsewhere"):
        (bench.folder / name).mkdir()
    (bench.folder / "source/link").symlink_to("../elsewhere")
    (data := bench.folder / "elsewhere/data").write_text("one")
    (sweep := bench.write(HEAD, STEPS)).run()
    data.write_text("two")
    assert redone(bench, sweep) == ["build", "measure"]


def test_a_deleted_output_is_redone_with_the_steps_that_need_it(bench, sweep):
    sweep.run()
    (bench.folder / "r/1/program").unlink()
    assert standing(sweep) == [("pending", "step build is stale: program is missing"), ("done", "")]
    assert redone(bench, sweep) == ["build", "measure"]
    assert [each.jobid for each in sweep.status().combinations] == [1002, 1001]


def test_an_edited_output_is_a_changed_input_of_the_steps_that_need_it(bench, sweep):
    sweep.run()
    (bench.folder / "r/1/program").write_text("patched")
    assert standing(sweep)[0] == ("pending", "step measure is stale: the outputs of build changed")
    assert redone(bench, sweep) == ["measure"]


def test_figures_stand_under_the_job_that_made_them(bench, sweep):
    sweep.run()
    (bench.folder / "r/1/other").unlink()
    assert redone(bench, sweep) == ["other"]
    assert [each.jobid for each in sweep.status().combinations] == [1000, 1001]


def test_a_needed_step_without_outputs_runs_again_on_the_new_nodes(bench):
    steps = STEPS.replace("run: make, get: [program]", "run: tune")
    steps = steps.replace("run: x", "run: x, needs: build")
    (bench.folder / "source").touch()
    bench.write(HEAD, steps).run()
    assert redone(bench, bench.write(HEAD, steps.replace("nold", "nnew"))) == ["build", "measure"]


def test_the_outputs_of_a_renamed_step_are_not_taken_over_or_taken_back(bench, sweep):
    sweep.run()
    bench.write(HEAD, STEPS.replace("measure", "timing").replace("nold", "nnew"))
    assert redone(bench, sweep) == ["timing"] and kept(bench, "out.csv") == ["figure\nold"]
    assert redone(bench, bench.write(HEAD, STEPS)) == ["measure"]


def test_the_outputs_of_a_removed_step_leave_the_table(bench, sweep):
    bench.write(HEAD, STEPS + '  - {name: more, run: "figure\\ngone", get: more.csv}').run()
    rows = bench.write(HEAD, STEPS).run().rows()
    assert [row["figure"] for row in rows] == ["old", "old"]


def test_a_failed_repeat_shows_no_old_figures(bench, sweep):
    sweep.run()
    bench.behave = lambda parameters: (20, 3)
    report = bench.write(HEAD + "nodes: 2", STEPS).run()
    assert [(row["state"], "figure" in row) for row in report.rows()] == [("failed", False)] * 2


def test_a_job_that_waits_or_runs_with_the_old_setup_makes_no_current_result(bench, sweep):
    bench.behave = lambda parameters: (100, 0)
    bench.write(HEAD + "nodes: 6", STEPS)
    bench.run_until(lambda: bench.started)
    assert bench.write(HEAD + "nodes: 5", STEPS).run().ok
    history = bench.world.queue_manager.get_history([{"nodes": "*", "outcome": "*"}])
    assert sorted((job["nodes"], job["outcome"]) for job in history) == [
        *[(5, "completed")] * 2,
        *[(6, "completed"), (6, "deleted")],
    ]
    notes = [json.loads(text) for text in kept(bench, ".sweep/build.json")]
    assert [note["setup"]["nodes"] for note in notes] == [6]


def test_an_edit_that_is_taken_back_while_a_job_has_it_is_not_believed(bench, sweep):
    bench.behave = lambda parameters: (100, 0)
    bench.write(head := HEAD + "nodes: 6", STEPS)
    bench.run_until(lambda: bench.started)
    bench.write(head, STEPS.replace("nold", "nnew"))
    bench.run_until(lambda: {"n": "2"} in bench.started)
    rows = bench.write(head, STEPS).run().rows()
    assert [row["figure"] for row in rows] == ["old", "old"]


def test_an_input_that_changes_during_a_run_stops_it(bench, sweep):
    bench.meanwhile = lambda: (bench.folder / "source").write_text("two")
    with pytest.raises(Fault, match="source changed while the sweep ran; run it again"):
        sweep.run()
    assert sweep.run().ok


def test_a_missing_input_is_named_where_results_cannot_be_checked(bench, sweep):
    sweep.run()
    (bench.folder / "source").unlink()
    report = sweep.status()
    assert report.counts == {"pending": 2} and "there is no 'source' in" in report.warnings[-1]


def test_a_sweep_s_own_results_are_not_among_its_inputs(bench, sweep):
    bench.write(HEAD, STEPS.replace("[source]", "['*']")).run()
    assert redone(bench, sweep) == []
    with pytest.raises(Fault, match="'r' holds this sweep's results"):
        bench.write(HEAD, STEPS.replace("[source]", "[r]")).run()


def test_the_command_says_what_is_stale_and_where_it_is_kept(bench, sweep, capsys):
    sweep.run()
    bench.write(HEAD + "nodes: 2", STEPS)
    assert command("sweep", "sweep", ["status", str(bench.file), "--csv"]) == 0
    assert capsys.readouterr().out.split() == [
        "n,state,job,nodes,image_digest",
        "1,pending,,,",
        "2,pending,,,",
    ]
    assert command("sweep", "sweep", ["run", str(bench.file)]) == 0
    assert capsys.readouterr().err.splitlines()[0] == (
        "sweep: warning: 2 combinations to redo (for n=1, step build is stale: nodes changed); "
        "a run moves the old outputs to .sweep/stale in each results folder"
    )
