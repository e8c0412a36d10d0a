"""Seeded properties of users' reservations."""

import random
from contextlib import suppress

import pytest
from support.reserving import HOUR, Reserver, allowing

from cobaltlike.faults import Fault
from cobaltlike.scheduler.reservations.free_times import Obstacle, free_starts, taken_at
from cobaltlike.scheduler.snapshot import Snapshot

NODES = 6
POLICIES = ["policy: easy", "policy: easy, protected_jobs: 3", "policy: default", "policy: fcfs"]
SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 48))]


def promises(world):
    snapshot = Snapshot(world.lives["scheduler"].component._db)
    schedule = snapshot.plan(snapshot.ranking.rules._replace(thorough=True))
    spans = (schedule.plan.starts | schedule.plan.promises).items()
    return {int(key): span.start for key, span in spans if key not in schedule.within}


def busy_world(make_world, seed):
    """Its jobs use all but a second of their walltimes, or for some seeds end early."""
    rng = random.Random(seed)
    settings = f"{POLICIES[seed % 4]}, {allowing(max_per_user=9, max_ahead='6h', max_unused=0)}"
    world = make_world(nodes=NODES, scheduler=settings, pool="probe_interval: 10")
    world.reach(world.submit(NODES, 1), "done")  # So that the plan knows how long a build takes.
    world.wait(60)
    for _ in range(5):
        minutes = rng.randint(15, 30)
        run_s = rng.randrange(200, 60 * minutes) if seed % 3 == 2 else 60 * minutes - 1
        world.submit(rng.randint(1, NODES - 1), run_s, walltime=minutes, by="worker")
    world.wait(200)
    return rng, world


def wish(rng):
    fields = {"nodes": rng.randint(1, NODES), "duration": 60 * rng.randint(5, 40)}
    return fields | rng.choice([{}, {}, {"kernel": "default"}])


@pytest.mark.first_case
@pytest.mark.parametrize("seed", SEEDS)
def test_no_protected_job_starts_later_than_its_promise(make_world, seed):
    rng, world = busy_world(make_world, seed)
    promised = promises(world)
    user = Reserver(world, "alice")
    for name in "abcdef":  # Each takes the edge of a gap, where it would hurt.
        fields = wish(rng)
        edges = [edge for period in user.free(**fields)[:2] for edge in period]
        user.reserve(name, at=rng.choice(edges[:-1]), **fields)
        with suppress(Fault):
            fields["duration"] = user.change(name, duration=fields["duration"] + 300)["duration"]
        for minutes in range(fields["duration"] // 60, 14, -1)[:4]:
            with suppress(Fault):
                world.submit(fields["nodes"], 60 * minutes - 1, walltime=minutes, queue=f"R.{name}")
        assert promised
        assert all(promises(world)[jobid] <= start for jobid, start in promised.items())
    world.wait(max(promised.values()) + 60 - world.clock.seconds())
    for jobid, start in promised.items():
        assert world.job(jobid)["events"][1]["time"] <= start + 30, world.timeline(jobid)


@pytest.mark.first_case
@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_shown_as_free_is_accepted_and_nothing_else(make_world, seed):
    rng, world = busy_world(make_world, seed)
    world.queue_manager.set_queues([{"name": "default"}], {"maxusernodes": NODES, "maxrunning": 3})
    user = Reserver(world, "alice")
    for name in "abc":
        fields = wish(rng)
        periods = user.free(**fields)
        edges = {edge + step for period in periods for edge in period for step in (-60, 0, 60)}
        for at in edges - {-60}:
            is_accepted = False
            with suppress(Fault):
                is_accepted = bool(user.reserve("trial", at=at, **fields))
                user.release("trial")
            assert is_accepted == any(first <= at <= last for first, last in periods), at
        first, last = periods[0]
        user.reserve(name, at=min(first + 60 * rng.randrange(90), last), **fields)


def test_the_sweep_agrees_with_trying_each_minute():
    rng = random.Random(1)
    for _ in range(300):
        obstacles = []
        for _ in range(rng.randrange(8)):
            after = rng.randrange(-600, HOUR, 30)
            obstacles.append(
                Obstacle(after, after + rng.randrange(30, 900, 30), rng.randrange(16), "")
            )
        since, until = rng.randrange(0, 600, 20), rng.randrange(300, HOUR, 20)
        found = free_starts(obstacles, 15, 3, since, until)
        for start in {since, *range(60 * (since // 60 + 1), HOUR + 120, 60)}:
            fits = start <= until and (15 & ~taken_at(obstacles, start)).bit_count() >= 3
            assert fits == any(first <= start <= last for first, last in found)
