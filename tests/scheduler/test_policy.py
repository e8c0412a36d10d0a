"""Limits, ranks, placement, extensions and explanations, through all three daemons."""

import grp
import pwd
import random

import pytest

from cobaltlike.faults import Fault


def started(world):
    return [j["jobid"] for j in world.queue_manager.get_jobs([{"jobid": "*", "is_active": True}])]


def limit(world, **restrictions):
    world.queue_manager.set_queues([{"name": "default"}], restrictions)


def why(world, jobid):
    return world.scheduler.explain_job(jobid)["reason"]


@pytest.mark.first_case
@pytest.mark.parametrize(
    ("restriction", "running"),
    [
        ({"maxrunning": 1}, [1000, 1002]),
        ({"maxusernodes": 2}, [1000, 1002]),
        ({"maxtotaljobs": 1}, [1000]),
        ({"totalnodes": 2}, [1000]),
    ],
)
def test_limits_on_what_runs_together(world, restriction, running):
    limit(world, **restriction)
    jobids = [world.submit(2), world.submit(), world.submit(by="bob")]
    assert started(world) == running
    assert f"({next(iter(restriction))}); it should start at about" in why(world, 1001)
    assert all(world.reach(jobid, "done")["exit_status"] == 0 for jobid in jobids)


@pytest.mark.parametrize(
    ("restriction", "message"),
    [
        ({"maxuserjobs": 1}, "allows each user 1 job"),
        ({"maxnodehours": "1.2"}, "1.2 node hours .maxnodehours., and this would make 1.333"),
        ({"maxusernodes": 2}, "could never start: the maxusernodes"),
        ({"totalnodes": 2}, "could never start: the totalnodes"),
        ({"groups": "no-such-group"}, "not among the groups"),
    ],
)
def test_limits_at_submission(world, restriction, message):
    world.submit()
    limit(world, **restriction)
    with pytest.raises(Fault, match=message):
        world.submit(3)


def test_a_member_of_a_queues_group_may_submit(world):
    limit(world, users="bob", groups=grp.getgrgid(pwd.getpwnam("root").pw_gid).gr_name)
    assert world.submit(by="root") and world.submit(by="bob")


def test_a_queue_starts_jobs_only_at_its_cron(world):
    minute = int(world.clock.seconds() // 60 + 7) % 15
    limit(world, cron=f"{minute}-59/15 * * * *")
    answer = world.scheduler.explain_job(jobid := world.submit())
    assert "starts jobs only at" in answer["reason"]
    assert world.reach(jobid, "starting")["events"][1]["time"] == answer["start"] == 1_800_000_420


def test_a_formula_ranks_and_a_wrong_one_is_refused(world):
    with pytest.raises(Fault, match="policy: no variable 'sise'; did you mean 'size'"):
        limit(world, policy="sise")
    limit(world, policy="size")
    first, small, big = world.submit(4), world.submit(2), world.submit(3)
    world.reach(first, "done")
    assert (started(world), world.job(small)["state"]) == ([big], "queued")


@pytest.mark.first_case
@pytest.mark.parametrize(("fair_share", "winner"), [(1, 1003), (0, 1002)])
@pytest.mark.parametrize(
    ("heavy", "light"), [({"by": "alice"}, {"by": "bob"}), ({"project": "a"}, {"project": "b"})]
)
def test_who_has_used_less_goes_first(make_world, heavy, light, fair_share, winner):
    world = make_world(scheduler=f"fair_share: {fair_share}")
    for project in filter(None, (heavy.get("project"), light.get("project"))):
        world.queue_manager.add_project(project, {"members": ["alice"]})
    world.reach(world.submit(4, 100, **heavy), "done")
    blocker = world.submit(4, 0, by="carol")
    world.submit(4, **heavy), world.wait(10), world.submit(4, **light)
    world.reach(blocker, "done")
    assert started(world) == [winner]


def test_usage_decays(make_world):
    world = make_world(scheduler="half_life: 100")
    limit(world, policy="-user_share")
    for user, seconds in (("alice", 1000), ("bob", 100)):
        world.reach(world.submit(4, seconds, by=user), "done")
        world.wait(400)
    blocker, _, alice = (world.submit(4, 0, by=user) for user in ("carol", "bob", "alice"))
    world.reach(blocker, "done")
    assert started(world) == [alice]


def test_endless_small_jobs_do_not_starve_a_full_machine_job(world):
    dice = random.Random(0)
    for _ in range(6):
        world.submit(seconds=dice.randint(1, 60), by="bob")
    wide = world.submit(4, 1000, walltime=600)
    for _ in range(20):
        world.submit(seconds=dice.randint(1, 60), by="bob")
        world.wait(30)
    assert world.job(wide)["state"] == "running"


def test_backfill_counts_the_measured_build_time(world):
    world.reach(world.submit(), "done")
    world.reach(world.submit(3, 1500, walltime=30), "running")
    world.submit(4)
    too_long, fits = world.submit(walltime=29), world.submit(walltime=27)
    assert (world.job(too_long)["state"], world.job(fits)["state"]) == ("queued", "starting")


def test_a_job_prefers_a_node_that_holds_its_image_even_when_that_is_off(make_world):
    world = make_world(rebuild="image-change", pool="idle_time: 1")
    world.submit()
    where = world.reach(world.submit(kernel="experimental"), "done")["location"]
    world.wait(10)
    assert world.job(world.submit(kernel="experimental"))["location"] == where == ["n2"]


def test_a_job_stays_in_one_rack_and_leaves_the_gpu(make_world):
    world = make_world(nodes=0)
    world.add_nodes(["a1"], rack="a", gpu="1", memory="64")
    world.add_nodes(["a2"], rack="a", gpu="0", memory="64")
    world.add_nodes(["b1"], rack="b", memory="512")
    world.add_nodes(["b2", "b3"], rack="b", memory="64")
    assert world.job(world.submit(2))["location"] == ["b2", "b3"]
    assert world.job(world.submit())["location"] == ["a2"]
    assert world.job(world.submit(attrs={"gpu": "1"}))["location"] == ["a1"]


@pytest.mark.real
def test_the_estimate_is_when_the_job_starts_if_others_use_their_walltime(world):
    world.reach(world.submit(), "done")
    first, second, third = (world.submit(4, 5000) for _ in range(3))
    estimates = world.scheduler.get_estimates()
    assert f"Job {second} waits for job {first} to end; it should start at" in why(world, second)
    assert f"waits for job {second}, which ranks before it" in why(world, third)
    for jobid in (second, third):
        placed = world.reach(jobid, "starting")["events"][1]["time"]
        assert placed == pytest.approx(estimates[str(jobid)], abs=5)


def test_other_reasons_to_wait(make_world):
    world = make_world()
    world.add_nodes(["g1"], gpu="a100")
    world.scheduler.disable()
    wide, picky, plain = world.submit(5), world.submit(attrs={"gpu": "a100"}), world.submit()
    assert why(world, plain) == f"Job {plain} waits because an admin has disabled scheduling."
    world.system.nodes_down(["n2", "n3"])
    world.system.remove_attributes([{"name": "g1"}], ["gpu"])
    assert why(world, wide).endswith("needs 5 nodes, and waits for n[2-3] to return to service.")
    assert why(world, picky).endswith("it needs 1 node with gpu=a100, and queue default has none.")
    limit(world, state="stopped")
    assert why(world, plain).endswith("waits because queue default is stopped.")
    assert world.scheduler.get_estimates() == {}


def test_a_job_can_be_tried_out_without_being_submitted(world):
    ask = world.called_by("bob", "scheduler").test_job
    assert ask(world.spec(4))["reason"].endswith("has nothing to wait for, and should start now.")
    world.reach(world.submit(), "running")
    assert ask(world.spec(4))["start"] == world.clock.seconds() + 1200
    with pytest.raises(Fault, match="out of realistic range"):
        ask(world.spec(5))
    with pytest.raises(Fault, match="permission denied"):
        ask(world.spec(user="alice"))
    assert world.submit() == 1001


def test_now_or_not_at_all(world):
    assert world.job(world.submit(3, immediate=True))["state"] == "starting"
    job = world.job(world.submit(2, immediate=True))
    assert (job["outcome"], job["reason"]) == (
        "declined",
        "could not start now: it waits for job 1000 to end",
    )
    world.kill("scheduler")
    assert world.reach(world.submit(immediate=True), "done", within_s=15)["outcome"] == "declined"


def test_an_extended_job_outlives_its_old_walltime(world):
    world.reach(jobid := world.submit(seconds=2000), "running")
    world.called_by("alice", "scheduler").extend_job(jobid, 40)
    world.restart("system")
    assert (world.reach(jobid, "done")["outcome"], world.forker.extensions) == ("completed", [2400])


def test_an_extension_may_not_delay_a_protected_job_or_enter_a_reservation(world):
    world.submit(2, 5000, walltime=60)
    world.reach(jobid := world.submit(2, 5000), "running")
    wide, extend = world.submit(4), world.scheduler.extend_job
    extend(jobid, 59)
    with pytest.raises(Fault, match=f"it would delay job {wide}, which is promised a start at"):
        extend(jobid, 61)
    world.queue_manager.del_jobs([{"jobid": wide}])
    spec = {"name": "r", "start": world.clock.seconds() + 7200, "duration": 60, "partitions": "n4"}
    world.scheduler.add_reservations([spec])
    with pytest.raises(Fault, match="reservation r needs its nodes from"):
        extend(jobid, 121)
    limit(world, maxtime=100)
    with pytest.raises(Fault, match="over the maxtime"):
        extend(jobid, 110)
    with pytest.raises(Fault, match="permission denied"):
        world.called_by("bob", "scheduler").extend_job(jobid, 60)
    assert world.forker.extensions == [59 * 60]


@pytest.mark.first_case
@pytest.mark.parametrize("seed", range(3))
def test_attributes_queues_limits_and_reservations_hold_and_every_job_runs(make_world, seed):
    dice = random.Random(seed)
    rebuild, policy = dice.choice(["always", "image-change"]), ["default", "easy", "fcfs"][seed % 3]
    world = make_world(rebuild=rebuild, scheduler=f"policy: {policy}", settings="min_walltime: 0")
    world.add_nodes(["g1", "g2"], gpu="yes")
    world.reach(world.submit(6), "done")  # So that the build time is known.
    world.queue_manager.add_queues([{"name": "side", "state": "running", "totalnodes": 2}])
    world.system.set_queue_assignments("default:side", ["n3", "n4", "g1"])
    start = world.clock.seconds() + 500
    spec = {"name": "r", "start": start, "duration": 500, "cycle": 1100, "partitions": "n1:n4"}
    world.scheduler.add_reservations([spec])
    kinds = [
        ({}, 6, {"n1", "n2", "n3", "n4", "g1", "g2"}),
        ({"attrs": {"gpu": "yes"}}, 2, {"g1", "g2"}),
        ({"queue": "side"}, 2, {"n3", "n4", "g1"}),
        ({"queue": "R.r"}, 2, {"n1", "n4"}),
    ]
    jobs = {}
    for fields, most, allowed in dice.choices(kinds, k=20):
        shape = dice.randint(1, most), dice.randint(1, 170)
        image = dice.choice(["default", "experimental"])
        jobs[world.submit(*shape, walltime=dice.randint(3, 5), kernel=image, **fields)] = (
            fields,
            allowed,
        )
        world.wait(dice.randint(0, 60))
    intervals = []
    for jobid, (fields, allowed) in jobs.items():
        job = world.reach(jobid, "done", within_s=20_000)
        nodes, since, until = (
            set(job["location"]),
            job["events"][1]["time"],
            job["events"][-1]["time"],
        )
        assert job["exit_status"] == 0 and nodes <= allowed
        windows = [(start + 1100 * n, start + 1100 * n + 500) for n in range(30)]
        if fields.get("queue") == "R.r":
            assert any(a <= since and until <= b for a, b in windows)
        elif nodes & {"n1", "n4"}:
            assert not any(since < b and a < until for a, b in windows)
        intervals.append((since, until, nodes, fields.get("queue")))
    for time, *_ in intervals:
        now = [(nodes, queue) for since, until, nodes, queue in intervals if since <= time < until]
        assert sum(len(nodes) for nodes, _ in now) == len(set().union(*(nodes for nodes, _ in now)))
        assert sum(len(nodes) for nodes, queue in now if queue == "side") <= 2
