import random
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from support.accounts import books_of, configure
from support.fakes import finish
from support.world import ADMIN

from cobaltlike.config.reader import SettingsError
from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault
from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import MAX_EVENTS, Event
from cobaltlike.model.roles import NodeRole
from cobaltlike.queue_manager.execution.requeue import requeued
from cobaltlike.queue_manager.history import search, usage
from cobaltlike.queue_manager.jobs.job import Job, Outcome, RequeueCause, Run

HOUR, DAY = 3600, 86400


def ran(jobid, placed, started, ended, nodes=("n1",), user="alice", **fields):
    events = (
        Event(placed, "queued", "submitted"),
        Event(placed, "starting", "placed"),
        Event(started, "running", "started"),
        Event(ended, "exiting", "exited"),
    )
    fields |= {"state": JobState.DONE, "outcome": Outcome.COMPLETED, "ending": events[-1]}
    fields |= {"events": events, "runs": 1, "run": Run(nodes, placed, started=started)}
    return Job(id=jobid, user=user, nodes=1, walltime_s=9, command="x", outputdir="/", **fields)


def remember(world, jobs):
    db = books_of(world)
    finish(world.clock, db.write(lambda: [db.history.put(job.id, job) for job in jobs]))


def used(world, by, since=0, until=2e9):
    return world.called_by("bob").get_usage(since, until, by)


def hours(row):
    return [row[f"{part}_hours"] for part in ("node", "running", "building", "requeued")]


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(search, "PAGE", 3)


def test_hours_are_added_up_by_any_groups(world):
    first = ran(1, HOUR, 2 * HOUR, 5 * HOUR, ("n2", "n10"), project="fusion")
    remember(world, [first, ran(2, HOUR, HOUR, 2 * HOUR, ("n2",), "bob", queue="short")])
    alice, bob, total = used(world, ["user"])
    assert (alice["user"], alice["jobs"], hours(alice)) == ("alice", 1, [8, 6, 2, 0])
    assert (hours(bob), hours(total), total["kept_since"]) == ([1, 1, 0, 0], [9, 7, 2, 0], None)
    *rows, same_total = used(world, ["node", "project", "queue"])
    assert [list(row.values())[:5] for row in rows] == [
        ["n2", None, "short", 1, 1],
        ["n2", "fusion", "default", 1, 4],
        ["n10", "fusion", "default", 1, 4],
    ]
    assert [same_total] == [total] == used(world, [])
    assert total["jobs"] == 2


def test_any_period_counts_just_the_hours_inside_it(world, small_pages):
    choose = random.Random(5)
    times = [sorted(choose.sample(range(1, 13), 3)) for _ in range(40)]
    remember(world, [ran(n, *(HOUR * t for t in three)) for n, three in enumerate(times, 1)])
    for since, until in (sorted(choose.sample(range(14), 2)) for _ in range(20)):
        (total,) = used(world, [], since * HOUR, until * HOUR)
        inside = set(range(since, until))
        assert total["building_hours"] == sum(len(inside & {*range(a, b)}) for a, b, _ in times)
        assert total["running_hours"] == sum(len(inside & {*range(b, c)}) for _, b, c in times)
        assert total["jobs"] == sum(bool(inside & {*range(a, c)}) for a, _, c in times)


def test_a_job_counts_while_it_builds_and_runs(world):
    world.submit(user_hold=True)
    jobid = world.submit(2, 1000)
    world.wait(90)
    assert hours(used(world, [])[0]) == [0.05, 0, 0.05, 0]
    world.reach(jobid, "running")
    world.wait(900)
    (total,) = used(world, [])
    assert (total["jobs"], total["running_hours"]) == (1, 0.5)


def test_a_requeued_run_is_counted_apart_on_its_own_nodes(world):
    world.reach(jobid := world.submit(2, 900), "running")
    world.rack.up.discard("n2")
    world.rack.faults["n2"] = "dead"
    events = world.reach(jobid, "done")["events"]
    (requeued,) = (event["time"] for event in events if event["reason"].startswith("requeued"))
    lost = round((requeued - events[1]["time"]) / HOUR, 6)
    *rows, total = used(world, ["node"])
    assert [(row["node"], row["running_hours"], row["requeued_hours"]) for row in rows] == [
        ("n1", 0, lost),
        ("n2", 0, lost),
        ("n3", 0.25, 0),
        ("n4", 0.25, 0),
    ]
    assert total["jobs"] == 1


def test_a_requeued_run_counts_whatever_its_timeline_says_or_has_dropped(world):
    job = ran(1, 0, 0, 0)
    job = replace(job, state=JobState.STARTING, run=Run(("n7",), HOUR), ending=None)
    for _ in range(MAX_EVENTS):
        job = job.moved(JobState.STARTING, 2 * HOUR, "trying again")
    job = requeued(job, RequeueCause.OUTAGE, 3 * HOUR, "requeued")
    remember(world, [job.ended(JobState.DONE, 4 * HOUR, "deleted", Outcome.DELETED)])
    row, _ = used(world, ["node"])
    assert (row["node"], hours(row)) == ("n7", [2, 0, 0, 2])


def test_a_job_that_ends_during_the_count_is_counted_once(world):
    world.reach(jobid := world.submit(), "running")
    db = books_of(world)
    browse = db.browse

    async def slowly(*query):
        db.browse = browse
        world.reach(jobid, "done")
        return await browse(*query)

    world.wait(36)
    db.browse = slowly
    (total,) = finish(world.clock, usage.usage(db, 0, 2e9, [], world.clock.seconds(), None, None))
    assert (total["jobs"], total["running_hours"]) == (1, 0.01)


def test_bad_questions_are_refused(world, monkeypatch):
    with pytest.raises(Fault, match="by 'users'; did you mean 'user'"):
        used(world, ["users"])
    with pytest.raises(Fault, match="must begin before it ends"):
        used(world, ["user"], 5, 5)
    monkeypatch.setattr(usage, "MAX_ROWS", 1)
    remember(world, [ran(1, 1, 2, 3, ("n1", "n2"))])
    with pytest.raises(Fault, match="limit of 1 rows"):
        used(world, ["node"])


def test_history_gives_the_latest_of_a_queue_by_id_or_by_end(world):
    remember(world, [ran(1, 1, 1, 9), ran(2, 1, 1, 5), ran(3, 1, 1, 7, queue="short")])

    def latest(**spec):
        return [
            job["jobid"] for job in world.queue_manager.get_history([{"jobid": "*", **spec}], 1)
        ]

    assert (latest(), latest(queue="default"), latest(latest_by="endtime")) == ([3], [2], [1])
    with pytest.raises(Fault, match="latest_by must be jobid or endtime"):
        latest(latest_by="size")


def known(world):
    return [job["jobid"] for job in world.queue_manager.get_history([{"jobid": "*"}])]


def test_old_jobs_are_kept_unless_the_settings_say(world, small_pages):
    now = world.clock.seconds()
    remember(world, [ran(n, 1, 1, now - n * DAY + 60) for n in range(1, 11)])
    world.restart("queue-manager")
    assert len(known(world)) == 10
    configure(world, "queue_manager", keep_history_s=2 * DAY)
    assert known(world) == [1, 2]
    configure(world, "queue_manager", keep_history_s=0)
    assert used(world, [])[0]["kept_since"] == now - 3 * DAY + 60


def test_a_submit_key_goes_with_its_job(world):
    world.reach(world.submit(submit_key="once"), "done")
    world.kill("queue-manager")
    world.clock.advance(2 * DAY)
    world.start("queue-manager")
    assert world.submit(submit_key="once") == 1000
    configure(world, "queue_manager", keep_history_s=DAY)
    assert books_of(world).submit_keys.find("alice", "once") is None
    assert world.submit(submit_key="once") == 1001


def test_a_job_is_kept_while_another_depends_on_it(world):
    remember(world, [ran(1, 1, 2, 3), ran(2, 1, 2, 3), ran(3, 1, 2, 3)])
    child = world.submit(user_hold=True, all_dependencies="1:2")
    configure(world, "queue_manager", keep_history_s=DAY)
    assert known(world) == [1, 2]
    world.queue_manager.set_jobs([{"jobid": child}], {"all_dependencies": "1", "user_hold": False})
    assert world.reach(child, "done")["outcome"] == "completed"
    world.wait(HOUR)
    assert known(world) == [child]


def test_an_array_is_forgotten_with_its_last_job_but_not_while_one_depends_on_it(world):
    for _ in range(3):
        world.submit(user_hold=True, array="1-2")
    child = world.submit(user_hold=True, all_dependencies="1002[]")
    world.queue_manager.del_jobs([{"jobid": jobid} for jobid in range(1000, 1005)])
    world.kill("queue-manager")
    world.clock.advance(2 * DAY)
    world.start("queue-manager")
    configure(world, "queue_manager", keep_history_s=DAY)

    def arrays():
        return [n for n in (1000, 1002, 1004) if books_of(world).arrays.get(f"{n}[]") is not None]

    assert (arrays(), known(world)) == ([1002, 1004], [1002, 1003])
    world.queue_manager.del_jobs([{"jobid": child}])
    world.restart("queue-manager")
    assert arrays() == [1004]


def test_a_bare_number_of_days_does_not_wipe_history(tmp_path):
    with pytest.raises(
        SettingsError, match="keep_history: this must be a day or more, such as 90d"
    ):
        parse_settings("queue_manager: {keep_history: 90}", tmp_path / "s.yaml")


@pytest.mark.parametrize(("zone", "december"), [("UTC", 4), ("Europe/Stockholm", 2)])
def test_a_run_is_cut_where_months_end(world, zone, december):
    new_year = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    begin = new_year - 2 * HOUR
    remember(world, [ran(1, begin, begin + HOUR, begin + 5 * HOUR, ("n1", "n2"))])
    first, second, total = world.called_by("bob").get_usage(0, 2e9, ["month"], zone)
    assert (first["month"], hours(first)) == ("2026-12", [december, december - 2, 2, 0])
    assert (second["month"], hours(second)) == ("2027-01", [10 - december, 10 - december, 0, 0])
    assert (first["jobs"], second["jobs"], total["jobs"], total["node_hours"]) == (1, 1, 1, 10)
    with pytest.raises(Fault, match="'Mars' is not a time zone"):
        world.called_by("bob").get_usage(0, 2e9, ["month"], "Mars")


def test_images_are_named_only_to_those_who_may_use_them(make_world):
    world = make_world(settings="agent: {}")
    for name in ("secret", "lent", "removed"):
        world.image_store.add(name)
    del world.image_store.images["removed@1"]
    world.image_store.shared.add("lent")
    roles = (NodeRole("a", 2, image="secret@1"), NodeRole("b", 1))
    times = HOUR, HOUR, 2 * HOUR
    jobs = [
        ran(1, *times, ("n1", "n2", "n3"), image="lent@1", roles=roles),
        ran(2, *times, image="removed@1"),
        ran(3, *times),
    ]
    remember(world, jobs)

    def seen_by(caller):
        *rows, _ = world.called_by(caller).get_usage(0, 2e9, ["image"])
        return {row["image"]: row["node_hours"] for row in rows}

    everything = {"default": 1, "lent@1": 1, "removed@1": 1, "secret@1": 2}
    assert seen_by("alice") == seen_by(ADMIN) == everything
    assert seen_by("bob") == {"default": 1, "lent@1": 1, "(private)": 3}


def test_leased_jobs_and_removed_nodes_count(make_world):
    world = make_world(settings="providers: {far: {}}")
    far = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([far])
    for jobid in (world.submit(3, 900, queue="far"), world.submit(4, 900)):
        world.reach(jobid, "done")
    world.wait(100)
    world.system.remove_resources([{"name": "n1"}])
    *rows, _ = used(world, ["queue", "image"])
    assert [(row["queue"], row["image"], row["running_hours"]) for row in rows] == [
        ("default", "default", 1),
        ("far", None, 0.75),
    ]
    by_node = {row.get("node"): row["running_hours"] for row in used(world, ["node"])}
    assert (len(by_node), by_node["n1"], by_node[None]) == (8, 0.25, 1.75)
