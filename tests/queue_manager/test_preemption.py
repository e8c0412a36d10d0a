import random
import socket

import msgspec
import pytest
from support.accounts import books_of, configure, kinds, records
from support.world import DAEMONS

from cobaltlike.faults import Code, Fault
from cobaltlike.model.preemption import give_way_s
from cobaltlike.queue_manager.execution import requeue

TERM, KILL = 15, 9
GRACE_S = 60


def summary(world, jobid):
    return books_of(world).jobs[jobid].summary()


def preempt(world, jobid, seen=None):
    order = {"job": msgspec.to_builtins(seen or summary(world, jobid)), "reason": "job 7"}
    return world.queue_manager.preempt_runs([order])


def shown(world, jobid, key):
    return world.queue_manager.get_history([{"jobid": jobid, key: "*"}])[0][key]


def running(world, seconds=70, preemptable=True, **fields):
    """A job that runs. It will not start again until the scheduler is enabled."""
    jobid = world.submit(seconds=seconds, preemptable=preemptable, **fields)
    world.reach(jobid, "running")
    world.scheduler.disable()
    return jobid


def interactive(world, **fields):
    return running(world, mode="interactive", command=None, **fields)


def test_it_is_requeued_with_its_rank_and_runs_again(make_world):
    world = make_world(nodes=1)
    jobid = running(world)
    later = world.submit(preemptable=True)
    child = world.submit(all_dependencies=[jobid])
    assert preempt(world, jobid) == [jobid]
    job = world.reach(jobid, "queued", within_s=1)
    assert job["reason"] == "requeued: pre-empted for job 7; ended"
    assert (world.forker.signals, world.job(child)["state"]) == ([TERM], "dep_hold")
    world.scheduler.enable()
    world.reach(jobid, "running")
    assert world.job(later)["state"] == "queued"
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert [task.env["COBALT_RESTARTS"] for task in world.forker.started[:2]] == ["0", "1"]
    assert world.reach(child, "done")["outcome"] == "completed"


def test_preemptions_do_not_count_as_failures(world):
    jobid = world.submit(seconds=10, preemptable=True)
    for _ in range(world.settings.queue_manager.max_requeues + 2):
        world.reach(jobid, "running")
        preempt(world, jobid)
        world.wait(1)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert (shown(world, jobid, "preemptions"), shown(world, jobid, "requeues")) == (5, 0)
    assert world.quarantined() == []


def test_an_ordinary_job_is_left_alone_even_if_the_order_says_otherwise(world):
    jobid = running(world, preemptable=False)
    seen = msgspec.structs.replace(summary(world, jobid), preemptable=True)
    assert preempt(world, jobid, seen) == []
    with pytest.raises(Fault, match="not pre-emptable") as refusal:
        world.queue_manager.preempt_jobs([{"jobid": jobid}])
    assert refusal.value.code == Code.CANNOT_PREEMPT
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert world.forker.signals == []


def test_an_order_can_be_repeated_and_is_void_for_a_later_run(world):
    jobid = running(world, command="stubborn")
    seen = summary(world, jobid)
    assert [preempt(world, jobid, seen) for _ in range(3)] == [[jobid]] * 3
    world.reach(jobid, "queued")
    assert preempt(world, jobid, seen) == []
    world.scheduler.enable()
    world.reach(jobid, "running")
    assert preempt(world, jobid, seen) == []
    assert world.forker.signals == [TERM, KILL]


@pytest.mark.parametrize("grace_s", [0, 10, 200])
def test_the_grace_is_the_preemptions_own(world, grace_s):
    configure(world, "queue_manager", preempt_grace_s=grace_s)
    jobid = running(world, seconds=500, command="stubborn")
    assert world.forker.started[0].grace_s >= grace_s
    preempt(world, jobid)
    killed = summary(world, jobid).killed if grace_s else world.clock.seconds()
    assert world.reach(jobid, "queued")["events"][-1]["time"] == pytest.approx(
        killed + grace_s, abs=1
    )


@pytest.mark.parametrize("copies", [[], [{"status": 1, "cause": "node", "reason": "lost n1"}]])
def test_all_attempts_to_fetch_fit_in_the_bound_that_the_planner_has(world, copies):
    jobid = running(world, command="stubborn", get=["out"])
    bound_s = give_way_s(summary(world, jobid), GRACE_S, world.settings.system.staging_timeout_s)
    world.forker.copies, world.forker.copy_s = list(copies), 100
    deadline = world.clock.seconds() + bound_s
    preempt(world, jobid)
    world.reach(jobid, "queued")
    fetches = [task for task in world.forker.started if "-get" in task.name]
    assert len(fetches) == 1 + len(copies)
    began = world.clock.seconds() - 100
    assert began + fetches[-1].walltime_s + fetches[-1].grace_s == pytest.approx(deadline, abs=1)


@pytest.mark.parametrize(
    ("choice", "suffix"), [("requeue", ".preempted-1000-1"), ("resume", "''"), ("end", "''")]
)
def test_outputs_are_set_aside_only_for_a_run_that_starts_afresh(world, choice, suffix):
    preempt(world, running(world, get=["out"], attrs={"on_preempt": choice}))
    world.wait(1)
    assert f"\nset_aside={suffix}\n" in world.forker.started[-1].relay


def test_an_array_with_outputs_cannot_resume(world):
    with pytest.raises(Fault, match="cannot have on_preempt=resume"):
        world.submit(array="1-2", get=["out"], attrs={"on_preempt": "resume"})
    jobid = world.submit(array="1-2", get=["out"], user_hold=True)
    with pytest.raises(Fault, match="cannot have on_preempt=resume"):
        world.queue_manager.set_jobs([{"jobid": jobid}], {"attrs": {"on_preempt": "resume"}})


@pytest.mark.parametrize("fields", [{"attrs": {"on_preempt": "end"}}, {"immediate": True}])
def test_a_job_that_is_not_to_run_again_ends(world, fields):
    jobid = running(world, **fields)
    child = world.submit(all_dependencies=[jobid])
    preempt(world, jobid)
    job = world.reach(jobid, "done")
    assert (job["outcome"], job["exit_status"]) == ("preempted", 128 + TERM)
    assert "pre-empted for job 7" in job["reason"]
    assert world.job(child)["state"] == "dep_fail"
    again = world.called_by("alice").resubmit_job(jobid, "key")["jobid"]
    assert shown(world, again, "preemptable")


@pytest.mark.parametrize(
    "fields", [{}, {"attrs": {"on_preempt": "end"}}, {"mode": "interactive", "command": None}]
)
def test_a_job_that_is_still_deploying_is_requeued_at_once(world, fields):
    jobid = world.submit(preemptable=True, **fields)
    world.reach(jobid, "starting")
    world.wait(1)
    world.scheduler.disable()
    preempt(world, jobid)
    world.reach(jobid, "queued", within_s=1)
    world.until(lambda: len(world.idle_nodes()) == 4)
    world.scheduler.enable()
    world.reach(jobid, "running")
    assert (len(world.forker.started), books_of(world).jobs[jobid].restarts) == (1, 0)


def test_a_job_that_the_system_daemon_has_not_heard_of_is_requeued(world):
    world.scheduler.disable()
    jobid = world.submit(preemptable=True)
    world.system.allocate_named_nodes(jobid, ["n1"], 600)
    world.kill("system")
    placement = {"job": msgspec.to_builtins(summary(world, jobid)), "nodes": ["n1"]}
    queue = msgspec.to_builtins(books_of(world).queues["default"])
    assert world.queue_manager.start_jobs([placement], [queue]) == [jobid]
    preempt(world, jobid)
    world.start("system")
    world.reach(jobid, "queued", within_s=10)
    assert (len(world.idle_nodes()), world.forker.started) == (4, [])


@pytest.mark.parametrize(
    ("attrs", "status", "state"),
    [
        ({}, 0, "queued"),
        ({"finish_in_grace": True}, 1, "queued"),
        ({"finish_in_grace": True}, 0, "done"),
    ],
)
def test_an_end_within_the_grace_counts_only_if_the_job_says_so(world, attrs, status, state):
    jobid = running(world, seconds=20, status=status, command="stubborn", attrs=attrs)
    preempt(world, jobid)
    job = world.reach(jobid, state, within_s=21)
    assert job["outcome"] == ("completed" if state == "done" else None)


@pytest.mark.parametrize(("status", "outcome"), [(0, "completed"), (3, "failed")])
def test_a_script_that_ended_before_the_signal_keeps_its_result(world, status, outcome):
    jobid = running(world, seconds=20, status=status)
    world.forker.down = True
    world.wait(25)
    preempt(world, jobid)
    world.wait(5)
    world.forker.down = False
    assert world.reach(jobid, "done")["outcome"] == outcome


def test_a_script_that_ends_between_the_order_and_the_signal_is_not_run_again(world):
    jobid = running(world, seconds=20)
    world.forker.down = True
    preempt(world, jobid)
    world.wait(25)
    world.forker.down = False
    assert (world.reach(jobid, "done")["outcome"], len(world.forker.started)) == ("completed", 1)


def test_a_job_that_is_fetching_its_outputs_keeps_its_result(world):
    jobid = running(world, seconds=20, get=["out"])
    world.wait(21)
    preempt(world, jobid)
    assert world.reach(jobid, "done")["outcome"] == "completed"


@pytest.mark.parametrize("force", [False, True])
def test_a_job_that_is_deleted_in_its_grace_is_not_requeued(world, force):
    jobid = running(world, command="stubborn")
    preempt(world, jobid)
    world.called_by("alice").del_jobs([{"jobid": jobid}], force)
    assert world.reach(jobid, "done", 1 if force else GRACE_S + 1)["outcome"] == "deleted"


def test_an_interactive_job_keeps_its_nodes_for_the_grace_and_then_ends(world):
    jobid = interactive(world)
    preempt(world, jobid)
    world.wait(GRACE_S - 1)
    assert shown(world, jobid, "in_grace")
    assert world.called_by("alice", "system").get_access(jobid)
    assert world.reach(jobid, "done", within_s=2)["outcome"] == "preempted"


def test_the_owner_of_an_interactive_job_can_cut_the_grace_short(world):
    jobid = interactive(world)
    preempt(world, jobid)
    world.called_by("alice").del_jobs([{"jobid": jobid}])
    assert world.reach(jobid, "done", within_s=1)["outcome"] == "preempted"


def test_an_arrays_dependant_waits_for_the_job_that_gave_way(world):
    first = running(world, array="1-2")
    child = world.submit(all_dependencies=[f"{first}[]"])
    preempt(world, first)
    world.reach(first + 1, "done")
    assert [world.job(jobid)["state"] for jobid in (first, child)] == ["queued", "dep_hold"]
    world.scheduler.enable()
    assert world.reach(child, "done")["outcome"] == "completed"


def test_a_leased_job_gives_its_lease_back_and_gets_another(make_world):
    world = make_world(settings="providers: {far: {}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    jobid = running(world, queue="far")
    world.queue_manager.preempt_jobs([{"jobid": jobid}])
    world.reach(jobid, "queued")
    world.wait(60)
    assert [lease["state"] for lease in world.system.get_leases([{"state": "*"}])] == ["released"]
    world.scheduler.enable()
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_the_lost_run_is_in_usage_and_in_the_fair_share_of_preemptable_jobs(world):
    jobid = running(world, seconds=500, nodes=2)
    world.wait(360)
    preempt(world, jobid)
    world.reach(jobid, "queued")
    usage = books_of(world).usage
    assert usage["preemptable user alice"].node_s == pytest.approx(720, abs=4)
    assert "user alice" not in usage
    total = world.queue_manager.get_usage(0, 2e9, ["user"])[-1]
    assert total["requeued_hours"] == total["node_hours"] >= 0.2


def test_usage_keeps_the_hours_of_more_runs_than_a_job_lists(world, monkeypatch):
    monkeypatch.setattr(requeue, "MAX_EARLIER_RUNS", 2)
    jobid, held_s = world.submit(nodes=2, seconds=500, preemptable=True), 0
    for _ in range(5):
        world.reach(jobid, "running")
        world.scheduler.disable()
        world.wait(100)
        held_s += world.clock.seconds() - books_of(world).jobs[jobid].run.placed
        preempt(world, jobid)
        world.wait(300)
        total = world.queue_manager.get_usage(0, 2e9, ["user"])[-1]
        assert total["requeued_hours"] == pytest.approx(2 * held_s / 3600, abs=0.002)
        world.scheduler.enable()
    assert len(books_of(world).jobs[jobid].earlier) == 2


def test_accounting_has_each_run(world):
    configure(world, "accounting", folder=world.folder / "accounting")
    jobid = running(world, seconds=50)
    preempt(world, jobid)
    world.scheduler.enable()
    world.wait(1)
    world.reach(jobid, "done")
    found = records(world, subject=jobid)
    assert kinds(found) == "Q S TS TE R S TS TE E"
    assert found[-1].fields["resources_used.nodect"] == '"1,1"'


def test_mail_tells_of_a_lost_run_and_of_an_admins_reason(world):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure(world, "mail", server="127.0.0.1", port=closed.getsockname()[1])
        preempt(world, running(world, notify="alice"))
        waiting = world.submit(notify="alice")
        world.wait(1)
        world.queue_manager.del_jobs([{"jobid": waiting}], False, None, "term is over")
        _, requeued, deleted = world.lives["queue-manager"].component._mail._outbox.values()
    assert requeued.subject == "Cobalt: Job 1000/alice requeued - default"
    assert "pre-empted for job 7" in requeued.body
    assert "deleted by root (term is over)" in deleted.body


def test_outputs_get_their_whole_time_after_the_forker_was_away(world):
    jobid = running(world, seconds=20, command="stubborn", get=["out"])
    preempt(world, jobid)
    world.wait(1)
    world.forker.down = True
    world.wait(1000)
    world.forker.down = False
    world.reach(jobid, "queued")
    assert world.forker.started[-1].walltime_s == world.settings.system.staging_timeout_s


def test_a_waiting_job_follows_its_queue_and_a_run_does_not(world):
    manager, alice = world.queue_manager, world.called_by("alice")
    manager.add_queues([{"name": "filler", "state": "running", "preemptable": "true"}])
    world.system.set_queue_assignments("default:filler", ["n1", "n2"])
    ordinary = world.submit(seconds=500)
    filler = running(world, preemptable=False, queue="filler")
    waiting = world.submit(queue="filler")

    def truth():
        return [summary(world, jobid).preemptable for jobid in (ordinary, filler, waiting)]

    assert truth() == [False, True, True]
    with pytest.raises(Fault, match="every job in queue filler"):
        alice.set_jobs([{"jobid": waiting}], {"preemptable": False})
    alice.set_jobs([{"jobid": waiting}], {"queue": "default"})
    assert truth() == [False, True, False]
    manager.set_queues([{"name": "default"}], {"preemptable": "true"})
    manager.set_queues([{"name": "filler"}], {"preemptable": None})
    world.restart("queue-manager")
    assert truth() == [False, True, True]
    alice.set_jobs([{"jobid": waiting}], {"preemptable": True})
    alice.set_jobs([{"jobid": waiting}], {"queue": "filler"})
    with pytest.raises(Fault, match="cannot be altered"):
        alice.set_jobs([{"jobid": filler}], {"preemptable": False})
    preempt(world, filler)
    world.reach(filler, "queued")
    assert truth() == [False, False, True]


@pytest.mark.parametrize(("hold", "state"), [(False, "queued"), (True, "admin_hold")])
def test_an_admin_requeues_any_job_with_a_reason(world, hold, state):
    jobid = running(world, preemptable=False, attrs={"on_preempt": "end"})
    world.queue_manager.requeue_jobs([{"jobid": jobid}], None, False, "a new\ndisk\x9b", hold)
    assert "stopped by root (a new disk" in world.reach(jobid, state)["reason"]
    assert shown(world, jobid, "last_eviction").isprintable()
    world.queue_manager.set_jobs([{"jobid": jobid}], {"admin_hold": False})
    world.scheduler.enable()
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert (shown(world, jobid, "preemptions"), shown(world, jobid, "requeues")) == (0, 0)


def test_force_cuts_a_grace_short(world):
    jobid = running(world, command="stubborn")
    preempt(world, jobid)
    world.queue_manager.preempt_jobs([{"jobid": jobid}], None, True)
    world.reach(jobid, "queued", within_s=1)


def test_an_admin_cannot_requeue_what_cannot_run_again(world):
    deleted = world.submit(seconds=500, command="stubborn")
    session = interactive(world)
    world.queue_manager.del_jobs([{"jobid": deleted}])
    for jobid, problem in ((deleted, "ending already"), (session, "is not run again")):
        with pytest.raises(Fault, match=problem):
            world.queue_manager.requeue_jobs([{"jobid": jobid}])
    assert world.queue_manager.requeue_jobs([{"jobid": world.submit()}]) == []


@pytest.mark.limit("Characters in an admin's reason", "queue_manager.jobs.updates.MAX_REASON_CHARS")
def test_a_reason_has_a_limit(world):
    jobid = world.submit(user_hold=True)
    with pytest.raises(Fault, match="at most 200 characters"):
        world.queue_manager.del_jobs([{"jobid": jobid}], False, None, "x" * 201)
    world.queue_manager.del_jobs([{"jobid": jobid}], False, None, "x" * 200)
    assert world.job(jobid)["reason"] == f"deleted by root ({'x' * 200})"


@pytest.mark.parametrize("seed", range(4))
def test_whichever_daemon_dies_each_order_ends_one_run_and_only_preemptable_ones(world, seed):
    dice = random.Random(seed)
    kinds = [{"preemptable": number % 2 == 0, "get": ["out"]} for number in range(4)]
    jobids = [world.submit(seconds=200, command="stubborn", **kind) for kind in kinds]
    ordered = set()
    for _ in range(12):
        world.wait(dice.choice([0, 0.1, 2, 30, 61]))
        job = books_of(world).jobs.get(dice.choice(jobids))
        if job and preempt(world, job.id):
            ordered.add((job.id, job.runs))
        world.lose_reply_to = dice.choice([None, "evict_run", "reap_run"])
        world.restart(dice.choice(DAEMONS), after_s=dice.choice([0, 5]))
    assert [world.reach(jobid, "done")["outcome"] for jobid in jobids] == ["completed"] * 4
    assert {jobid for jobid, _ in ordered} <= set(jobids[::2])
    for job in map(books_of(world).find, jobids):
        lost = set(range(1, job.runs))
        assert job.preemptions == len(lost)
        assert lost <= {run for jobid, run in ordered if jobid == job.id}
    world.until(lambda: len(world.idle_nodes()) == 4)


def test_an_admin_who_holds_a_job_in_its_grace_is_named_with_the_reason(world):
    jobid = running(world, command="stubborn")
    preempt(world, jobid)
    for _ in range(2):
        world.queue_manager.requeue_jobs([{"jobid": jobid}], None, False, "a new disk", True)
    job = world.reach(jobid, "admin_hold")
    assert job["reason"] == "held after it was stopped by root (a new disk)"
    assert shown(world, jobid, "last_eviction") == "stopped by root (a new disk)"
