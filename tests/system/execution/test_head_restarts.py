"""Running jobs, when the head restarts or loses its way to the nodes."""

import signal

import pytest

from cobaltlike.forker.remote.outcomes import TOO_LATE_TO_START
from cobaltlike.queue_manager.execution import requeue

INTERACTIVE = {"mode": "interactive", "command": "/bin/sleep", "keepalive": 600}


def restart_head(world):
    world.forker.lose_shepherds()
    for name in world.lives:
        world.kill(name)
    world.wait(900)
    for name in world.lives:
        world.start(name)


def report_of(world):
    return world.forker.reports[world.forker.started[-1].name]


def test_a_script_on_the_head_is_requeued_and_its_log_says_so(world):
    world.reach(jobid := world.submit(seconds=500), "running")
    restart_head(world)
    assert (world.reach(jobid, "done")["outcome"], world.quarantined()) == ("completed", [])
    assert world.forker.notes == [
        "the head node was restarted while the script ran",
        "the job is requeued, and will start anew",
    ]


def test_one_that_must_not_run_twice_fails(world):
    jobid = world.submit(seconds=500, attrs={"on_node_loss": "fail"})
    world.reach(jobid, "running")
    restart_head(world)
    assert (world.reach(jobid, "done")["outcome"], len(world.forker.started)) == ("failed", 1)


def test_an_interactive_job_keeps_its_nodes_and_its_end(world):
    started = world.reach(jobid := world.submit(**INTERACTIVE), "running")["starttime"]
    story = world.rack.story("n1")
    restart_head(world)
    world.wait(200)
    assert (world.job(jobid)["state"], world.rack.story("n1")) == ("running", story)
    assert len(world.forker.started) == 2
    job = world.reach(jobid, "done")
    assert job["outcome"] == "timeout"
    assert job["events"][-1]["time"] < float(started) + 1210


def test_a_script_that_ended_in_time_behind_an_outage_keeps_its_result(world):
    world.reach(jobid := world.submit(seconds=4000), "running")
    world.rack.cut_off = {"power", "n1"}
    report_of(world)["is_behind"] = True
    world.wait(3990)
    world.rack.cut_off = set()
    assert (world.reach(jobid, "done")["outcome"], world.forker.signals) == ("completed", [])


def test_a_node_that_answers_and_gives_no_news_is_waited_for_only_so_long(world):
    world.reach(jobid := world.submit(seconds=9999), "running")
    report_of(world)["is_behind"] = True
    world.wait(1200 + 590)
    assert world.forker.signals == []
    assert world.reach(jobid, "done", within_s=20)["outcome"] == "timeout"
    assert world.forker.signals == [signal.SIGTERM]


def test_a_node_on_which_a_script_may_linger_is_not_left_up(make_world):
    world = make_world(rebuild="image-change")
    for lingers, phase in (False, "warm"), (True, "off"):
        world.reach(jobid := world.submit(), "running")
        report_of(world)["may_linger"] = lingers
        world.reach(jobid, "done")
        world.wait(10)
        assert world.node("n1")["phase"] == phase


def test_each_note_of_the_forker_is_in_the_history_once(world):
    world.reach(jobid := world.submit(seconds=100), "running")
    report_of(world)["notes"] = ["n1 has rebooted"]
    world.wait(70)
    assert "n1 has rebooted" in world.timeline(jobid)
    report_of(world)["notes"].append("again\x1b[2J")
    world.reach(jobid, "done")
    timeline = world.timeline(jobid)
    assert (timeline.count("rebooted"), timeline.count("again"), "\x1b" in timeline) == (
        1,
        1,
        False,
    )


def test_a_sudden_reboot_under_a_script_blames_no_node(world):
    world.reach(jobid := world.submit(status=255), "running")
    report_of(world)["cause"] = "reboot"
    world.until(lambda: len(world.forker.started) == 2)
    assert ("requeued" in world.timeline(jobid), world.quarantined()) == (True, [])


def test_the_script_of_a_leased_job_is_requeued_too(make_world):
    world = make_world(settings="providers: {far: {}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    world.reach(jobid := world.submit(seconds=500, queue="far"), "running")
    world.forker.lose_shepherds()
    world.restart("system")
    assert (world.reach(jobid, "done")["outcome"], len(world.forker.started)) == ("completed", 2)
    assert "requeued: the head node was restarted" in world.timeline(jobid)


def lose_record(world, keeps_folder):
    """The forker answers a start before its shepherd has noted that on disk."""
    name = world.forker.started[-1].name
    del world.forker.reports[name]
    if keeps_folder:
        world.forker._names = lambda: [name, *world.forker.reports]
    world.restart("system")


def test_a_script_that_was_taken_but_never_started_is_requeued(world):
    jobid = world.submit(seconds=500, attrs={"on_node_loss": "fail"})
    world.reach(jobid, "running")
    lose_record(world, keeps_folder=True)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert "before the script started" in world.timeline(jobid)


def test_a_job_whose_shepherd_is_always_lost_is_held_at_last(world, monkeypatch):
    monkeypatch.setattr(requeue, "MAX_EARLIER_RUNS", 3)
    jobid = world.submit(seconds=500)
    for _ in range(3):
        world.reach(jobid, "running")
        lose_record(world, keeps_folder=True)
        world.wait(1)
    world.reach(jobid, "admin_hold")
    assert "held since 3 runs in a row could not start" in world.timeline(jobid)
    assert (len(world.forker.started), world.quarantined()) == (3, [])


def test_a_launch_that_an_outage_has_made_too_late_is_requeued(world):
    jobid = world.submit(seconds=500, attrs={"on_node_loss": "fail"})
    world.reach(jobid, "running")
    world.forker.reports[world.forker.started[-1].name].update(TOO_LATE_TO_START._asdict())
    world.restart("system")
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert TOO_LATE_TO_START.reason in world.timeline(jobid)


@pytest.mark.parametrize("on_node_loss", ["requeue", "fail"])
def test_a_launch_that_never_reached_its_node_is_not_a_run(world, on_node_loss):
    jobid = world.submit(seconds=500, attrs={"on_node_loss": on_node_loss})
    unreached = {"status": 255, "cause": "node", "reason": "no route", "is_unstarted": True}
    for launches in (1, 2):
        world.until(lambda launches=launches: len(world.forker.started) == launches)
        world.forker.reports[world.forker.started[-1].name].update(unreached)
        world.restart("system")
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert world.quarantined() == []


def test_one_that_may_have_run_in_a_lost_spool_is_not(world):
    world.reach(jobid := world.submit(seconds=500), "running")
    lose_record(world, keeps_folder=False)
    assert (world.reach(jobid, "done")["exit_status"], len(world.forker.started)) == (255, 1)
