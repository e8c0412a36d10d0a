"""What pages may ask of the daemons, how much of it, and what they never get."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.fakes import finish
from support.world import ADMIN, DAEMONS, Life, Wire
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.auth import LoopbackAuthenticator
from cobaltlike.dashboard.pacing import MAX_QUESTIONS, Pacer
from cobaltlike.dashboard.web import WebServer
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.queue_manager.history.periods import periods_at
from cobaltlike.timing.waiting import sleep


class StoreWithoutFeed:
    def __init__(self, store):
        self.store = store

    async def call(self, method, *arguments, timeout_s=None):
        if method in ("get_changes", "get_health"):
            await Deferred()
        return await self.store.call(method, *arguments)


class Site:
    """A world with a dashboard that calls as an admin, as the real one does."""

    def __init__(self, world):
        self.world = world
        life = Life(world.clock)
        peers = {name: Wire(world, name, ADMIN, life) for name in DAEMONS}
        self.dashboard = Dashboard(
            life, peers | {"image-store": StoreWithoutFeed(world.image_store)}
        )
        self.server = WebServer(self.dashboard, LoopbackAuthenticator())
        self.dashboard.start()
        world.wait(1)

    def get(self, target):
        return finish(self.world.clock, self.server.find(target), 30)[1].decode()

    def ask(self, question):
        return json.loads(self.get(f"/ask/{question}"))


@pytest.fixture
def site(make_world):
    world = make_world(settings="agent: {}", scheduler="user_reservations: {max_nodes: 2}")
    world.image_store.shared.add(world.image_store.add("debian").name)
    yield (site := Site(world))
    site.dashboard.clock.alive = False
    site.dashboard.stop()


def describe(world, name, **attributes):
    world.system.set_attributes([{"name": name}], {"attributes": attributes})


def test_nothing_private_is_in_anything_that_is_served(site):
    world, view_model, served = site.world, site.dashboard.view_model, []
    view_model.subscribers.add(lambda keys: served.append(view_model.as_json(keys).decode()))
    questions = [f"usage?by={by}" for by in ("user", "project", "queue", "node")]
    questions += ["hardware", "images", "projects", "free?nodes=4&time=1h"]
    questions += [f"history?name=n{number}" for number in range(1, 5)]
    assert {one.partition("?")[0] for one in questions} == set(site.dashboard.questions.kinds)

    def read_everything():
        served.extend([view_model.as_json().decode(), site.get("/metrics")])
        served.extend(site.get(f"/ask/{question}") for question in questions)

    private = world.image_store.add("s3cret-image")
    world.image_store.add("s3cret-hangs")
    world.agents.hanging.add("s3cret-hangs@1")
    world.console.lines = {name: ["s3cret console text"] for name in world.rack.macs}
    describe(world, "n1", password="s3cret", note="s3cret", cpu="xeon")
    world.queue_manager.add_project("fusion", {"members": ["alice"]})
    spec = {"name": "class", "nodecount": 1, "start": world.clock.seconds() + 9000, "duration": 600}
    world.called_by("alice", "scheduler").add_reservations([spec | {"kernel": "s3cret-image"}])
    fields = {"args": ["50", "0", "s3cret-argument"], "envs": {"KEY": "s3cret"}}
    roles = [{"name": "server", "nodes": 1, "kernel": "s3cret-image"}, {"name": "peer", "nodes": 1}]
    jobs = [
        world.submit(1, kernel="s3cret-image", kerneloptions="s3cret=1", **fields),
        world.submit(2, kernel="debian", roles=roles, **fields),
        world.submit(1, kernel="s3cret-hangs", **fields),
    ]
    held = world.submit(user_hold=True)
    world.called_by("alice").set_jobs([{"jobid": held}], {"kernel": "s3cret-image"})
    while any(world.job(jobid)["state"] != "done" for jobid in jobs):
        read_everything()
        world.wait(20)
    world.wait(100)
    read_everything()

    assert [world.job(jobid)["outcome"] for jobid in jobs] == ["completed", "completed", "failed"]
    assert "s3cret console text" in repr(vars(world.forker))  # It went to the job's log.
    everything = "\n".join(served)
    assert all(word in everything for word in ("debian@1", "(private)", "server", "xeon"))
    assert [text for text in served if "s3cret" in text or private.digest in text] == []


def test_kinds_that_differ_only_in_a_login_are_one(site):
    describe(site.world, "n1", bmc_password="hunter2")
    (kind,) = site.ask("hardware")
    assert (len(kind["nodes"]), kind["free"], kind["attributes"]) == (4, 4, {})


def test_entry_images_are_listed_without_the_image_store(site):
    site.world.image_store.down = True
    answer = site.ask("images")
    assert answer["problem"] == "image-store is not running"
    assert "default" in [image["name"] for image in answer["images"]]


def test_a_refusal_of_one_way_leaves_the_other_standing(site):
    answer = site.ask("free?nodes=3&time=90")
    assert answer["job"]["start"] and answer["job"]["command"].startswith("qsub -I -n 3 -t 1h30m")
    assert "a user may reserve 2 nodes at most" in answer["reservation"]["refusal"]
    assert answer["reservation"]["starts"]


@pytest.mark.parametrize(
    ("question", "complaint"),
    [
        ("free?nodes=0&time=1h", "nodes: .* not 1 or more"),
        ("free?nodes=*&time=1h", "nodes is required"),
        ("free?nodes=1&time=soon", "time: 'soon'"),
        ("free?nodes=1", "missing .* 'time'"),
        ("free?nodes=1&time=1h&system=x", "unexpected .* 'system'"),
        ("free?nodes=1&time=1h&queue=$(id)", "queue: .* is not a name"),
        ("free?nodes=1&time=1h&where=note+contains+s", "no kind of node is selected by"),
        ("free?nodes=1&time=1h&zone=Mars", "not a time zone"),
        ("usage?by=image", "by: 'image' is none of"),
        ("usage?since=1d&until=2d", "must begin before it ends"),
        ("usage?since=2999-01-01", "has not begun"),
        ("usage?since=whenever", "'whenever' is not a time"),
    ],
)
def test_a_bad_question_is_refused(site, question, complaint):
    with pytest.raises(Fault, match=complaint):
        site.ask(question)


@pytest.mark.limit("Questions of one kind to the dashboard", "dashboard.pacing.MAX_QUESTIONS")
def test_questions_are_shared_spaced_and_bounded_even_if_their_askers_leave(clock):
    pacer, began = Pacer(clock), []

    async def work():
        began.append(clock.seconds())
        await sleep(clock, 1)
        return len(began)

    def ask(question):
        return Deferred.fromCoroutine(pacer.ask(question, work))

    leaving, *staying = map(ask, range(MAX_QUESTIONS))
    again = ask(1)
    with pytest.raises(Unavailable, match=f"has {MAX_QUESTIONS} such questions"):
        finish(clock, pacer.ask("one more", work))
    leaving.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
    clock.pump([1] * 5 * MAX_QUESTIONS)
    assert [time - began[0] for time in began] == [5 * n for n in range(MAX_QUESTIONS)]
    assert again.result == staying[0].result == 2


@pytest.mark.parametrize(("day", "hours"), [("2027-03-28", 23), ("2027-10-31", 25)])
def test_days_and_hours_follow_the_clocks(day, hours):
    zone = ZoneInfo("Europe/Stockholm")
    time = midnight = datetime.fromisoformat(day).replace(tzinfo=zone).timestamp()
    assert periods_at(time + 5000, ["day"], zone) == ({"day": day}, midnight + 3600 * hours)
    for _ in range(hours):
        names, time = periods_at(time + 0.5, ["month", "hour"], zone)
    assert (names["hour"], time) == (f"{day} 23:00", midnight + 3600 * hours)


def test_the_periods_of_usage_add_up_to_its_total(site):
    site.world.reach(site.world.submit(4, 900), "done")  # From 13:45 in that zone.
    for since, period, count in [("1d", "hour", 2), ("30d", "day", 1), ("365d", "month", 1)]:
        usage = site.ask(f"usage?since={since}&zone=Asia/Kathmandu")
        hours = [row["node_hours"] for row in usage["series"]]
        assert (usage["period"], len(hours), usage["total"]["running_hours"]) == (period, count, 1)
        assert sum(hours) == pytest.approx(usage["total"]["node_hours"], abs=1e-5)
