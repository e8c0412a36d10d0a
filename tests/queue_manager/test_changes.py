"""A change that was acknowledged holds, whatever the scheduler was doing just then."""

from functools import partial

import pytest
from support.world import Wire


def before_call(monkeypatch, method, change):
    """Make a change in the middle of a pass, once."""
    call, pending = Wire.call, [change]

    async def delayed(self, name, *arguments, **options):
        if name == method and pending:
            await pending.pop()()
        return await call(self, name, *arguments, **options)

    monkeypatch.setattr(Wire, "call", delayed)
    return pending


@pytest.mark.parametrize(
    ("method", "specs", "updates"),
    [
        ("set_jobs", [{}], {"queue": "stopped"}),
        ("set_jobs", [{}], {"walltime": 600}),
        ("set_queues", [{"name": "default"}], {"state": "stopped"}),
    ],
)
def test_a_job_does_not_start_on_a_placement_that_is_out_of_date(
    world, monkeypatch, method, specs, updates
):
    world.queue_manager.add_queues([{"name": "stopped"}])
    repair = {"name": "repair", "maintenance": True, "partitions": "n1:n2:n3:n4", "duration": 600}
    world.scheduler.add_reservations([repair | {"start": world.clock.seconds() + 7200}])
    change = partial(world.queue_manager.call, method, specs, updates)
    pending = before_call(monkeypatch, "start_jobs", change)
    jobid = world.submit()
    world.wait(30)
    assert (pending, world.job(jobid)["state"], len(world.idle_nodes())) == ([], "queued", 4)


def test_a_job_that_is_altered_in_a_pass_gets_what_it_now_asks_for(world, monkeypatch):
    world.add_nodes(["z1"], gpu="true")
    change = partial(world.queue_manager.call, "set_jobs", [{}], {"attrs": {"gpu": "true"}})
    before_call(monkeypatch, "start_jobs", change)
    assert world.reach(world.submit(), "done")["location"] == ["z1"]


def test_nodes_that_a_dead_scheduler_held_are_not_used_for_a_changed_job(world, monkeypatch):
    repair = {"name": "repair", "maintenance": True, "partitions": "n1:n2:n3:n4", "duration": 600}
    world.scheduler.add_reservations([repair | {"start": world.clock.seconds() + 7200}])

    async def die():
        world.kill("scheduler")
        await world.queue_manager.call("set_jobs", [{}], {"walltime": 600})

    before_call(monkeypatch, "start_jobs", die)
    jobid = world.submit()
    world.wait(1)
    world.start("scheduler")
    world.wait(30)
    assert (world.job(jobid)["state"], len(world.idle_nodes())) == ("queued", 4)


def test_every_hold_and_release_leaves_an_event(world):
    child = world.submit(all_dependencies=[world.submit(user_hold=True)])
    for held in (True, False):
        world.queue_manager.set_jobs([{"jobid": child}], {"admin_hold": held})
    events = [(event["state"], event["reason"]) for event in world.job(child)["events"]]
    assert events[-2:] == [("dep_hold", "held by root"), ("dep_hold", "released by root")]


def test_a_change_does_not_hide_why_a_job_is_held(world):
    first, second = world.submit(seconds=1), world.submit(user_hold=True)
    waiting, doomed = (
        world.submit(all_dependencies=[first, second]),
        world.submit(all_dependencies=[5]),
    )
    world.reach(first, "done")
    world.called_by("alice").set_jobs([{}], {"walltime": 30})
    assert [world.job(jobid)["reason"] for jobid in (second, waiting, doomed)] == [
        "held by alice",
        f"waits for job {second}",
        "depends on job 5, which does not exist",
    ]


def test_an_interactive_session_that_ends_has_completed(world):
    jobid = world.submit(mode="interactive", seconds=1000)
    world.reach(jobid, "running")
    world.called_by("alice", "system").interactive_job_complete(jobid)
    job = world.reach(jobid, "done")
    assert (job["outcome"], job["exit_status"]) == ("completed", 0)


def test_arguments_and_kernel_options_are_as_private_as_the_environment(world):
    jobid = world.submit(args=["50", "0", "secret"], kerneloptions="key=secret")
    world.reach(jobid, "running")
    world.wait(2)
    fields = {"args": "*", "kerneloptions": "*"}
    for caller, count in [("bob", 0), ("alice", 6)]:
        manager, system = world.called_by(caller), world.called_by(caller, "system")
        told = manager.get_jobs([fields]), manager.get_history([{"jobid": jobid, **fields}])
        assert str([told, system.get_process_groups([fields])]).count("secret") == count
        assert "secret" not in str([manager.get_changes(), system.get_changes()])
    assert world.called_by("bob").get_jobs([{"kerneloptions": "key=secret"}]) == []
    logs = "".join(path.read_text() for path in world.folder.glob("accounting/*"))
    assert ";S;" in logs and "secret" not in logs
