"""Ranges, repetitions, needs and roles in a sweep, where each row came from, and redoing rows."""

from types import SimpleNamespace

import pytest

from cobaltlike.cli.main import run as command
from cobaltlike.faults import Fault
from cobaltlike.sweep import _file

STEPS = 'steps: [{name: a, run: "x\\n1", get: out}]\ngather: out'
THREE = "parameters: {n: [1, 2, 3]}\nwhere: name=e{n}\nretries: 0"


def values(sweep):
    return [" ".join(each.parameters.values()) for each in sweep.status().combinations]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{from: 1, to: 3}", "1 2 3"),
        ("{from: 0, to: 0.3, step: 0.1}", "0 0.1 0.2 0.3"),
        ("{from: 10, to: 1000, times: 10}", "10 100 1000"),
        ("{from: 1, to: -2, step: -1}", "1 0 -1 -2"),
        ("[off, {from: 1, to: 5, times: 2}, 1..3]", "off 1 2 4 1..3"),
        ("{from: 2, to: 2}", "2"),
    ],
)
def test_ranges(bench, text, expected):
    assert values(bench.write(f"parameters:\n  n: {text}")) == expected.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters: {n: {from: 3, to: 1}}", "line 1: .*never get from 3 to 1"),
        ("parameters: {n: {from: 1, to: 3, step: 0}}", "never get"),
        ("parameters: {n: {from: 0, to: 8, times: 2}}", "must be above 0"),
        ("parameters: {n: {from: 1, to: 3, stpe: 1}}", "did you mean 'step'"),
        ("parameters: {n: {from: 1}}", "has 'from' and 'to'"),
        ("parameters: {n: {from: 01, to: 1G}}", "'01' is not a plain number"),
        ("parameters: {n: {from: 1, to: 999999999999}}", "the limit is 10,000"),
        ("parameters: {n: [2, {from: 1, to: 3}]}", "'2' is given twice"),
        ("repetitions: 999999999", "the limit is 10,000"),
        ("repetitions: 2\nparameters: {repetition: 1}", "give yours another name"),
        ("\nwhere: memory>>1", "line 2: where: .*expected a comparison"),
        ("where: clustre=east", "did you mean 'cluster'"),
        ("begin: soon", "'soon' is not a time"),
        ("nodes: 2\nroles: {a: 1, b: 2}", "the roles add up to 3"),
        ("roles: {a: {node: 1}}", "did you mean 'nodes'"),
    ],
)
def test_mistakes(bench, text, message):
    with pytest.raises(Fault, match=message):
        bench.write(text).run()
    assert not bench.jobs()


def test_repetitions_go_in_rounds_and_more_can_be_added(bench):
    head = "parameters: {n: [1, 2]}\nresults: r/{n}\nrepetitions: "
    sweep = bench.write(head + "2")
    assert values(sweep) == ["1 1", "2 1", "1 2", "2 2"]
    assert sweep.run().ok and (bench.folder / "r/2/repetition=1/out").exists()
    assert bench.write(head + "3").run().counts == {"done": 6}
    assert [each["repetition"] for each in bench.started[4:]] == ["3", "3"]


def test_a_row_names_its_job_and_nodes_and_a_new_expression_makes_it_stale(bench):
    bench.behave = lambda parameters: (20, 3 * (parameters["n"] == "3"))
    rows = bench.write(THREE, STEPS).run().rows()
    assert [list(row.values()) for row in rows] == [
        ["1", "done", "1", "1000", "e1", ""],
        ["2", "done", "1", "1001", "e2", ""],
        ["3", "failed", "", "1002", "e3", ""],
    ]
    assert list(rows[0])[-3:] == ["job", "nodes", "image_digest"]
    report = bench.write(THREE.replace("=e", "=w"), STEPS).status()
    assert "where changed" in report.combinations[0].reason


def test_a_parameter_keeps_its_column_when_it_has_one_of_our_names(bench):
    (row,) = bench.write("parameters: {nodes: 2}\nnodes: '{nodes}'").run().rows()
    assert (row["nodes"], row["nodes_2"]) == ("2", "e[1-2]")


def test_roles_reach_the_job(bench):
    roles = "roles: {a: {where: cluster=west}, b: '{n}'}\nalike: cluster\nparameters: {n: 2}"
    (row,) = bench.write(roles).run().rows()
    (job,) = bench.world.queue_manager.get_history([{"roles": "*"}])
    assert [(role["name"], role["nodes"]) for role in job["roles"]] == [("a", 1), ("b", 2)]
    assert row["nodes"] == "w[1-3]"


def test_networks_reach_the_daemons(bench):
    with pytest.raises(Fault, match=r"for n=1, .*network"):
        bench.write("parameters: {n: 1}\nroles: {a: {networks: 'lan{n}'}}").run()


def test_a_resumed_run_keeps_its_time_to_begin(bench, monkeypatch):
    clock = bench.world.clock
    monkeypatch.setattr(_file, "time", SimpleNamespace(time=clock.seconds))
    begin = clock.seconds() + 600
    sweep = bench.write("parameters: {n: [1, 2]}\nbegin: +10m\nmax_running: 1")
    bench.run_until(bench.jobs)
    assert sweep.run().ok
    jobs = bench.world.queue_manager.get_history([{"begin": "*", "starttime": "*"}])
    assert [job["begin"] for job in jobs] == [begin, begin]
    assert all(float(job["starttime"]) >= begin for job in jobs)


@pytest.mark.parametrize(
    ("rows", "redone"), [("n>=2", "23"), ("node=e1 or job=1002", "13"), ("state=done", "123")]
)
def test_chosen_rows_are_redone_and_their_old_results_kept(bench, rows, redone):
    sweep = bench.write(THREE, STEPS)
    sweep.run()
    assert command("sweep", "sweep", ["redo", str(bench.file), rows]) == 0
    assert sorted(each["n"] for each in bench.started[3:]) == list(redone)
    for each in sweep.status().combinations:
        is_redone = each.parameters["n"] in redone
        assert (each.folder / ".sweep/stale/1/out").exists() == is_redone == (each.jobid > 1002)


def test_an_interrupted_redo_is_resumed_by_run(bench):
    sweep = bench.write(THREE + "\nmax_running: 1", STEPS)
    sweep.run()

    def kill():
        raise bench.Killed

    bench.meanwhile = kill
    with pytest.raises(bench.Killed):
        sweep.redo("n!=2")
    bench.meanwhile = lambda: None
    with pytest.raises(Fault, match="n=1 has job 1003 now"):
        sweep.redo("n<=2")
    assert sweep.run().ok
    assert [each["n"] for each in bench.started[3:]] == ["1", "3"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "say which rows"),
        ("nn!=1", "did you mean 'n'"),
        ("n=7", "n is 1, 2, 3"),
        ("n", "=true"),
    ],
)
def test_a_mistaken_choice_sets_nothing_aside(bench, rows, message):
    (sweep := bench.write(THREE, STEPS)).run()
    with pytest.raises(Fault, match=message):
        sweep.redo(rows)
    assert sweep.status().ok
