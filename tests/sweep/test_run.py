"""Running, resuming and cancelling."""

import shutil
from collections import Counter

import pytest
from twisted.internet.defer import Deferred

from cobaltlike.cli.main import run as command
from cobaltlike.faults import Fault

FOUR = "parameters: {n: [1, 2, 3, 4]}\nresults: r/{n}\n"
ONE = "parameters: {n: 1}\nresults: r/{n}\n"
CLUSTERS = "parameters: {cluster: ALL, n: [1, 2, 3, 4]}\nattrs: {cluster: '{cluster}'}\n"


def runs(bench):
    return Counter(parameters["n"] for parameters in bench.started)


def states(report):
    return [each.state for each in report.combinations]


def test_each_combination_is_a_job_with_its_parameters_as_variables(bench):
    sweep = bench.write(f"name: flops\nwalltime: 8:00:00\n{CLUSTERS}")
    assert sweep.status().counts == {"pending": 8}
    assert list(bench.folder.iterdir()) == [bench.file]
    bench.run_until(bench.jobs)
    job = next(job for job in bench.jobs() if job["jobname"] == "flops-west-3")
    assert (job["attrs"], job["walltime"]) == ({"cluster": "west"}, 480)
    assert job["envs"].items() >= {"cluster": "west", "n": "3"}.items()
    assert sweep.run().counts == sweep.status().counts == {"done": 8}
    assert sweep.run().ok and len(bench.started) == 8


@pytest.mark.first_case
@pytest.mark.parametrize(
    ("caps", "most"),
    [
        ("max_running: 2", {"east": 1, "west": 1}),
        ("max_running_per: {cluster: 2}", {"east": 2, "west": 2}),
        ("max_running: 3\nmax_running_per: {cluster: 2}", None),
    ],
)
def test_caps_hold_through_a_restart_and_the_clusters_take_turns(bench, caps, most):
    sweep = bench.write(CLUSTERS + caps)
    bench.run_until(lambda: bench.started)
    assert sweep.run().ok
    crowds = [Counter(each["cluster"] for each in crowd) for crowd in bench.crowds]
    if most:
        assert {name: max(crowd[name] for crowd in crowds) for name in most} == most
    else:
        assert max(map(Counter.total, crowds)) == 3
        assert max(max(crowd.values()) for crowd in crowds) == 2


def test_a_failure_is_retried_and_stops_no_other_and_the_next_run_tries_again(bench):
    bench.behave = lambda p: (5, 3 * (p["n"] == "1" or (p["n"] == "2" and runs(bench)["2"] < 2)))
    report = (sweep := bench.write(FOUR)).run()
    assert (states(report), report.ok) == (["failed", "done", "done", "done"], False)
    assert [each.attempts for each in report.combinations] == [3, 2, 1, 1]
    assert sweep.status() == report
    sweep.run()
    assert runs(bench) == {"1": 6, "2": 2, "3": 1, "4": 1}


def test_attempts_are_counted_across_interruptions(bench):
    bench.behave = lambda parameters: (50, 3)
    sweep = bench.write(ONE)
    for count in (1, 2, 3):
        bench.run_until(lambda count=count: len(bench.started) == count)
        bench.drain()
    assert (states(sweep.run()), len(bench.started)) == (["failed"], 3)


def test_a_mended_input_gets_new_attempts_after_an_interruption(bench):
    bench.behave = lambda parameters: (50, 3)
    (script := bench.folder / "work").write_text("wrong")
    sweep = bench.write(ONE + "retries: 0", "steps: [{name: a, put: work, run: x, get: out}]")
    bench.run_until(lambda: bench.started)
    bench.drain()
    script.write_text("right")
    bench.behave = lambda parameters: (50, 0)
    assert sweep.run().ok


@pytest.mark.first_case
@pytest.mark.parametrize("ends_meanwhile", [False, True])
@pytest.mark.parametrize("moment", ["before_call", "after_call"])
def test_a_run_killed_around_a_submission_submits_nothing_twice(bench, moment, ends_meanwhile):
    sweep, calls = bench.write(FOUR), Counter()

    def die(method):
        calls[method] += 1
        if (method, calls[method]) == ("add_jobs", 2):
            raise bench.Killed

    setattr(bench, moment, die)
    with pytest.raises(bench.Killed):
        sweep.run()
    assert sweep.status().counts["pending"] == (3 if moment == "before_call" else 2)
    if ends_meanwhile:
        bench.drain()
    assert sweep.run().ok
    assert len(bench.jobs("get_history")) == len(bench.started) == 4


def test_a_lost_reply_and_an_absent_queue_manager_only_delay(bench):
    world, reports = bench.world, []
    world.lose_reply_to = "add_jobs"
    acts = [lambda: None, lambda: world.kill("queue-manager"), lambda: world.start("queue-manager")]
    bench.meanwhile = lambda: acts and acts.pop(0)()
    assert bench.write(FOUR).run(reports.append).ok
    assert ("queue-manager is not running; still waiting",) in [each.warnings for each in reports]
    assert len(bench.jobs("get_history")) == 4


def test_a_second_run_at_once_is_refused_and_status_is_not(bench):
    sweep, seen = bench.write(FOUR), []

    def intrude(report):
        with pytest.raises(Fault, match=r"sweep test is already running \(pid \d+"):
            sweep.run()
        seen.append(sweep.status().ok == report.ok)

    assert sweep.run(intrude).ok
    assert seen and all(seen) and len(bench.started) == 4


def test_more_values_and_deleted_results_are_all_that_is_run(bench):
    bench.write(FOUR).run()
    shutil.rmtree(bench.folder / "r/1")
    (bench.folder / "r/2/out").unlink()
    assert bench.write(FOUR.replace("4]", "4, 5]")).run().ok
    assert runs(bench) == {"1": 2, "2": 2, "3": 1, "4": 1, "5": 1}


def test_results_deleted_before_the_end_of_their_job_was_seen_are_redone(bench):
    sweep = bench.write(ONE + "retries: 0")
    bench.run_until(lambda: bench.started)
    bench.drain()
    shutil.rmtree(bench.folder / "r")
    assert sweep.run().ok and (bench.folder / "r/1/out").exists()


def test_results_count_without_the_journal(bench):
    (sweep := bench.write(FOUR)).run()
    shutil.rmtree(bench.folder / ".test.sweep")
    assert sweep.run().ok and len(bench.started) == 4


def test_a_step_added_between_runs_reaches_waiting_jobs_and_follows_running_ones(bench):
    bench.write(head := FOUR + "nodes: 6\nretries: 0")
    bench.run_until(lambda: bench.started)
    steps = "steps: [{name: work, run: ./work, get: out}, {name: more, run: x, get: more}]"
    assert bench.write(head, steps).run().ok
    assert len(list(bench.folder.glob("r/*/more"))) == 4
    assert runs(bench) == {"1": 2, "2": 1, "3": 1, "4": 1}


def test_jobs_of_values_that_were_taken_out_go_on_until_it_is_cancelled(bench):
    bench.behave = lambda parameters: (50 if parameters["n"] == "1" else 1000, 0)
    bench.write(FOUR)
    bench.run_until(lambda: bench.started)
    report = (sweep := bench.write(ONE)).run()
    assert report.warnings == ("3 jobs of combinations that the file no longer has will go on",)
    assert sweep.cancel() == [1001, 1002, 1003]


def test_the_results_of_one_value_are_never_taken_for_another_s(bench):
    bench.write("parameters: {n: 1}\nresults: r")
    bench.run_until(lambda: bench.started)
    sweep = bench.write("parameters: {n: 2}\nresults: r")
    with pytest.raises(Fault, match="r awaits the results of n=1, not of n=2"):
        sweep.run()
    bench.drain()
    with pytest.raises(Fault, match="r holds the results of n=1, not of n=2"):
        sweep.run()


def test_a_job_that_somebody_deletes_is_not_retried_until_the_next_run(bench):
    delete = bench.world.called_by("alice").del_jobs
    bench.meanwhile = lambda: bench.started and delete([{"jobid": 1001}])
    report = (sweep := bench.write(FOUR)).run()
    assert states(report) == ["done", "cancelled", "done", "done"]
    assert "deleted by alice" in report.combinations[1].reason
    assert sweep.run().ok


def test_a_job_deleted_just_before_a_run_is_submitted_again(bench):
    sweep = bench.write(ONE)
    bench.run_until(lambda: bench.started)
    bench.world.forker.down = True
    bench.world.called_by("alice").del_jobs([{"jobid": 1000}])
    bench.meanwhile = lambda: setattr(bench.world.forker, "down", False)
    assert bench.jobs()[0]["state"] == "killing"
    assert sweep.run().ok and len(bench.started) == 2


def test_a_timeout_is_a_failure_with_the_job_s_reason(bench):
    bench.behave = lambda parameters: (5000, 0)
    (only,) = bench.write(ONE + "walltime: 15\nretries: 1").run().combinations
    assert (only.state, only.attempts, "walltime" in only.reason) == ("failed", 2, True)


def test_a_job_that_cannot_start_is_not_retried_and_its_log_says_why(bench):
    def behave(parameters):
        (bench.folder / ".test.sweep/logs/1000.log").write_text("noise\nno \x1b such thing\n")
        return 1, 127

    bench.behave = behave
    (only,) = bench.write(ONE).run().combinations
    assert (only.state, only.attempts, only.reason) == ("failed", 1, "no \\x1b such thing")


def test_a_job_that_the_scheduler_runs_again_is_one_attempt(bench):
    bench.world.forker.lose_launches = True
    acts = []

    def behave(parameters):
        bench.world.forker.lose_launches = not acts
        acts.append(parameters)
        return 50, 0

    bench.behave = behave
    (only,) = bench.write(ONE + "retries: 0").run().combinations
    assert (only.state, only.attempts, only.jobid, len(bench.started)) == ("done", 1, 1000, 2)


@pytest.mark.parametrize("bench", ["keep_history: 1d"], indirect=True)
def test_when_history_has_forgotten_the_jobs_the_results_decide(bench):
    bench.behave = lambda parameters: (50, 3 * (parameters["n"] == "1" and runs(bench)["1"] < 2))
    sweep = bench.write(FOUR)
    bench.run_until(lambda: bench.started)
    bench.drain()
    bench.world.kill("queue-manager")
    bench.world.clock.advance(2 * 86400)
    bench.deadline += 2 * 86400
    bench.world.start("queue-manager")
    bench.world.until(lambda: not bench.jobs("get_history"))
    assert sweep.status().combinations[0].reason == "the queue-manager no longer knows job 1000"
    assert sweep.run().ok
    assert runs(bench) == {"1": 2, "2": 1, "3": 1, "4": 1}


def test_cancel_stops_a_run_and_the_next_run_does_the_rest(bench):
    sweep, deleted = bench.write(FOUR + "max_running: 2"), []

    def cancel(report):
        if report.counts.get("running") == 2 and not deleted:
            deleted.extend(sweep.cancel())

    assert states(sweep.run(cancel)) == ["cancelled", "cancelled", "pending", "pending"]
    assert (deleted, bench.jobs()) == ([1000, 1001], [])
    assert sweep.run().ok


def test_cancel_needs_no_sound_file_and_spares_other_jobs(bench):
    other = bench.world.submit(seconds=1000, by="alice")
    sweep = bench.write(FOUR)
    bench.run_until(bench.jobs)
    bench.write("nonsense: 1")
    assert len(sweep.cancel()) == 4
    assert [job["jobid"] for job in bench.jobs()] == [other]


def test_a_queue_s_limit_on_jobs_only_slows_it(bench):
    bench.world.queue_manager.set_queues([{"name": "default"}], {"maxuserjobs": 2})
    report = bench.write(FOUR + "retries: 0").run()
    assert [(each.state, each.attempts) for each in report.combinations] == [("done", 1)] * 4


def test_a_cluster_that_is_down_waits_alone(bench):
    world, east = bench.world, ["e1", "e2", "e3"]
    world.system.nodes_down(east)
    ended_meanwhile = []

    async def repair():
        ended_meanwhile.extend(await world.queue_manager.call("get_history", [{"jobid": "*"}]))
        await world.system.call("nodes_up", east)

    world.clock.callLater(1500, lambda: Deferred.fromCoroutine(repair()))
    report = bench.write(CLUSTERS).run()
    assert (states(report), len(ended_meanwhile)) == (["done"] * 8, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters: {n: [1, 9]}\nnodes: '{n}'", "for n=9, Node count out of realistic range"),
        ("parameters: {c: [east, est]}\nattrs: {cluster: '{c}'}", "for c=est, Not enough nodes"),
        ("queue: defualt", "did you mean 'default'"),
        ("image: nonesuch", "image nonesuch"),
        ("walltime: 2h", "over the maxtime"),
        ("parameters: {n: [test.yaml, b]}", "line 2: steps.put: there is no 'b' in "),
        ("results: test.yaml/x", "test.yaml is not a folder"),
    ],
)
def test_what_would_be_refused_is_named_before_anything_is_submitted(bench, text, message):
    bench.world.queue_manager.set_queues([{"name": "default"}], {"maxtime": 60})
    put = "{n}" if "steps.put" in message else "test.yaml"
    with pytest.raises(Fault, match=message):
        bench.write(text, f"steps: [{{name: a, run: x, put: '{put}', get: out}}]").run()
    assert bench.jobs() == bench.jobs("get_history") == []


def test_the_command_tells_of_progress_ends_with_a_table_and_fails_if_any_did(bench, capsys):
    bench.behave = lambda parameters: (50, 3 * (parameters["n"] == "2"))
    bench.write("parameters: {n: [1, 2]}\nretries: 1")
    assert command("sweep", "sweep", ["run", str(bench.file)]) == 1
    table, progress = (text.splitlines() for text in capsys.readouterr())
    assert table[0].split() == ["n", "State", "Job", "Attempts", "Nodes", "Results"]
    assert [line.split()[:4] for line in table[2:4]] == [
        ["1", "done", "1000", "1"],
        ["2", "failed", "1002", "2"],
    ]
    assert table[-1] == "test: 1 done, 1 failed"
    assert progress[-1] == "[2/2] n=2: failed: ended"
    assert sum("n=2: will be tried again" in line for line in progress) == 1
    assert command("sweep", "sweep", ["status", str(bench.file)]) == 0
    assert capsys.readouterr().out.splitlines() == table


def test_the_command_says_when_its_table_leaves_the_figures_out(bench, capsys):
    bench.write(ONE + "gather: out", 'steps: [{name: a, run: "x\\n1\\n2", get: out}]').run()
    assert command("sweep", "sweep", ["status", str(bench.file)]) == 0
    assert "do not fit in this table; --csv prints them" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("put", "mode", "message"),
    [("[work]", 0o644, "run: chmod [+]x work"), ("[]", 0o755, "add it to the step's put")],
)
def test_a_script_that_a_step_could_not_run_is_named_beforehand(bench, put, mode, message):
    (bench.folder / "work").touch(mode)
    sweep = bench.write("", f"steps: [{{name: a, put: {put}, run: ./work -v}}]")
    with pytest.raises(Fault, match=f"line 2: steps.run: .*{message}"):
        sweep.run()
    assert sweep.status().counts == {"pending": 1} and not bench.jobs()
