"""What the dashboard tells pages and Prometheus, on a fake clock."""

import json
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.fakes import finish
from support.world import DAEMONS, Wire
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.component.auth.identity import Accounts
from cobaltlike.component.auth.tokens import LoginRefused
from cobaltlike.dashboard import jobs
from cobaltlike.dashboard.auth import RECHECK_S, LoopbackAuthenticator, TokenAuthenticator
from cobaltlike.dashboard.metrics import Metrics
from cobaltlike.dashboard.stream import MAX_STALL_S, EventStream
from cobaltlike.faults import Fault
from cobaltlike.model.health import Health, PeriodicTask, power_failures


class Page:
    def __init__(self, dashboard, readmit=None):
        async def welcome():
            pass

        self.rows, self.heard = {}, b""
        self.stream = EventStream(dashboard.clock, dashboard.view_model, self._hear)
        self.open = Deferred.fromCoroutine(self.stream.run(readmit or welcome))
        self.open.addErrback(lambda failure: failure.trap(CancelledError, LoginRefused))

    def __getitem__(self, table):
        return {key: row for (name, key), row in self.rows.items() if name == table and row}

    def _hear(self, event):
        self.heard += event
        for table, key, row in json.loads(event.partition(b"data: ")[2])["rows"]:
            self.rows[table, key] = row


def value(dashboard, name, **labels):
    families = text_string_to_metric_families(Metrics(dashboard).text().decode())
    samples = (sample for family in families for sample in family.samples)
    found = (s.value for s in samples if (s.name, s.labels) == (f"cobaltlike_{name}", labels))
    return next(found, None)


def test_a_node_that_is_down_has_the_admins_words_by_themselves(world, watch):
    page = Page(watch(world))
    world.system.nodes_down(["n1"], "ann", "taken down by bob: for a fan")
    world.system.nodes_down(["n2"], "ann")
    world.wait(1)
    assert page["nodes"]["n1"]["short_reason"] == "taken down by bob: for a fan"
    assert page["nodes"]["n2"]["reason"] == "taken down by ann"
    world.system.nodes_up(["n1"])
    world.wait(1)
    assert not any("short_reason" in page["nodes"][name] for name in ("n1", "n2"))


def test_a_job_is_followed_to_its_end_and_its_secrets_stay_out(world, watch):
    world.system.set_attributes([{"name": "n1"}], {"attributes": {"note": "s3cret"}})
    page = Page(dashboard := watch(world))
    jobid = world.submit(4, status=3, envs={"KEY": "s3cret"}, path="/s3cret")
    for state in ("building", "running", "free"):
        world.until(lambda state=state: page["nodes"]["n1"]["state"] == state)
    world.wait(1)
    job = page["jobs"][jobid]
    assert (job["outcome"], job["exit_status"]) == ("failed", 3)
    assert job["events"][job["ending_index"]]["reason"] == job["ending"]["reason"]
    (interval,) = job["intervals"]
    assert interval["placed"] < interval["started"] == interval["ended"] - 50
    assert b"s3cret" not in page.heard
    assert [move.state for move in dashboard.nodes.phase_history["n1"]][-1] == "off"
    assert Page(watch(world))["jobs"] == page["jobs"]


def test_a_nodes_phases_do_not_name_an_image_that_has_become_private(make_world, watch):
    world = make_world(nodes=1, settings="agent: {}")
    world.image_store.shared.add(world.image_store.add("debian").name)
    dashboard = watch(world)
    world.reach(world.submit(kernel="debian", seconds=1000), "running")
    assert "debian" in str(finish(world.clock, dashboard.nodes.history("n1"))["phases"])
    world.image_store.shared.clear()
    world.wait(60)
    history = str(finish(world.clock, dashboard.nodes.history("n1")))
    assert "debian" not in history and "is writing an image" in history


def test_a_node_that_its_job_has_switched_off_is_still_running_that_job(world, watch):
    world.reach(jobid := world.submit(2, seconds=1000), "running")
    world.called_by("alice", "system").set_job_power(jobid, ["n2"], "off")
    row = Page(watch(world))["nodes"]["n2"]
    assert (row["phase"], row["state"]) == ("paused", "running")


def test_the_forecast_agrees_with_why_for_every_job(world, watch, monkeypatch):
    monkeypatch.setattr("cobaltlike.scheduler.estimates.reasons.DEPTH", 2)
    world.queue_manager.add_queues([{"name": "shut"}])
    world.reach(world.submit(4, seconds=1000), "running")
    jobids = [world.submit(size) for size in (4, 4, 4, 4, 4, 4, 4, 4, 4, 3)]
    jobids += [world.submit(queue="shut") for _ in range(2)]
    forecast = Page(watch(world))["facts"]["forecast"]
    outlooks = {jobid: one for one in forecast for jobid in one["jobs"]}
    assert sorted(outlooks) == jobids and len(forecast) < len(jobids)
    for jobid, outlook in outlooks.items():
        why = world.scheduler.explain_job(jobid)
        assert why["reason"].startswith(f"Job {jobid} {outlook['reason']}")
        assert why["start"] == outlook.get("start")
    first = min(forecast, key=lambda one: one.get("start", 9e9))
    assert first["nodes"] == ["n1", "n2", "n3", "n4"] and first["build_s"] > 0


@pytest.mark.real
def test_twenty_pages_add_no_calls(world, watch):
    dashboard = watch(world)

    def calls_for_two_jobs():
        world.calls.clear()
        world.submit(4), world.submit(4)
        world.wait(600)
        ours = ("get_timelines", "get_forecast", "get_health")
        return Counter(method for _, method in world.calls if method in ours), set(world.calls)

    calls_for_two_jobs()  # The first builds teach the scheduler their length.
    alone = calls_for_two_jobs()
    pages = [Page(dashboard) for _ in range(20)]
    assert calls_for_two_jobs() == alone and len(alone[0]) == 3
    assert {len(page["jobs"]) for page in pages} == {6}


def test_an_idle_testbed_is_asked_for_its_health_alone(world, watch):
    watch(world)
    world.wait(5)
    world.calls.clear()
    world.wait(60)
    asked = Counter(method for _, method in world.calls)
    assert (asked["get_health"], asked["get_timelines"], asked["get_forecast"]) == (36, 0, 0)


@pytest.mark.parametrize("name", DAEMONS)
def test_a_daemon_that_is_down_is_said_to_be_until_it_is_back(world, watch, errors, name):
    page = Page(dashboard := watch(world))
    world.kill(name)
    world.wait(1)
    assert [key for key, row in page["daemons"].items() if not row["live"]] == [name]
    assert value(dashboard, "daemon_up", daemon=name) == 0
    free = value(dashboard, "nodes", pool="default", state="free")
    assert free == (None if name == "system" else 4)
    world.start(name)
    jobid = world.submit()
    world.until(lambda: page["jobs"].get(jobid, {}).get("outcome") == "completed")
    assert all(row["live"] for row in page["daemons"].values())


def test_only_the_latest_ended_jobs_are_kept(world, watch, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_TIMELINES", 2)
    page = Page(watch(world))
    ended = [world.reach(world.submit(), "done")["jobid"] for _ in range(3)]
    world.wait(1)
    assert list(page["jobs"]) == ended[1:]
    assert page["facts"]["complete_since"] == page["jobs"][ended[1]]["ending"]["time"]


@pytest.mark.limit("A dashboard page that does not read", "dashboard.stream.MAX_STALL_S")
def test_a_page_that_does_not_read_is_sent_nothing_and_at_last_dropped(world, watch):
    page = Page(dashboard := watch(world))
    page.stream.pauseProducing()
    heard, jobid = page.heard, world.submit()
    world.wait(30)
    assert page.heard == heard
    page.stream.resumeProducing()
    assert jobid in page["jobs"]
    page.stream.pauseProducing()
    world.wait(MAX_STALL_S - 1)
    assert not page.open.called
    world.wait(11)
    assert page.open.called and len(dashboard.view_model.subscribers) == 1


def test_metrics_count_jobs_waits_builds_and_calls(world, watch):
    dashboard = watch(world)
    first, second = world.submit(4), world.submit(4)
    world.reach(first, "running")
    world.wait(6)
    for state in ("running", "queued"):
        assert value(dashboard, "jobs", queue="default", state=state) == 1
    assert value(dashboard, "nodes", pool="default", state="running") == 4
    assert value(dashboard, "longest_wait_seconds", queue="default") > 6
    world.reach(second, "done")
    world.wait(6)
    assert value(dashboard, "job_wait_seconds_bucket", le="1.0") == 1
    assert value(dashboard, "job_wait_seconds_count") == 2
    assert value(dashboard, "image_builds_total", pool="default", image="default") == 8
    calls = {"daemon": "queue-manager", "method": "add_jobs"}
    assert value(dashboard, "rpc_duration_seconds_count", **calls) == 2
    task = {"daemon": "scheduler", "method": "schedule_jobs"}
    last = value(dashboard, "periodic_last_success_timestamp_seconds", **task)
    assert 0 <= world.clock.seconds() - last <= 35


def test_a_lease_is_shown_and_counted(make_world, watch):
    world = make_world(settings="providers: {far: {}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    page = Page(dashboard := watch(world))
    world.reach(jobid := world.submit(2, queue="far"), "running")
    world.wait(1)
    (lease,) = page["leases"].values()
    assert (lease["jobid"], lease["state"], lease["hosts"]) == (jobid, "active", ["h1-1", "h1-2"])
    assert value(dashboard, "leases", provider="far", state="active") == 1


def test_a_power_controller_is_dated_by_its_last_failure(world, watch, monkeypatch):
    monkeypatch.setitem(power_failures, "old", 3)
    monkeypatch.setitem(power_failures, "new", 0)
    page = Page(watch(world))
    power_failures["new"], failed = 1, world.clock.seconds()
    world.wait(60)
    assert page["daemons"]["system"]["power_failed"] == {"new": pytest.approx(failed, abs=5)}


def test_a_periodic_method_that_fails_or_is_overdue_is_a_trouble():
    periodic_tasks = {
        "good": PeriodicTask(30, 990),
        "late": PeriodicTask(30, 800),
        "bad": PeriodicTask(30, 990, "no disk"),
    }
    troubles = Health("1", 0, 1000, {}, periodic_tasks, {}, []).troubles()
    assert troubles == ["late is overdue", "bad failed: no disk"]


def test_too_many_stories_at_once_are_refused(world):
    with pytest.raises(Fault, match="at most 1,000 jobs"):
        world.queue_manager.get_timelines(list(range(1001)))


@pytest.mark.parametrize("host", [b"localhost", b"LOCALHOST:80", b"127.9.0.1:8270", b"[::1]:8270"])
def test_loopback_answers_to_its_own_names(clock, host):
    assert finish(clock, LoopbackAuthenticator().authenticate("127.0.0.1", host, None)) is None


@pytest.mark.parametrize("host", [None, b"a.example", b"localhost.example", b"127.0.0.1.example"])
def test_loopback_answers_to_no_other_name(clock, host):
    with pytest.raises(LoginRefused, match="answers only to localhost"):
        finish(clock, LoopbackAuthenticator().authenticate("127.0.0.1", host, None))


def test_a_token_is_checked_once_for_all_its_pages_which_close_when_it_is_revoked(world, watch):
    world.start("service-location")
    locator = Wire(world, "service-location")
    token = locator.add_token("root")["token"]
    authenticator = TokenAuthenticator(world.clock, Accounts(()), locator)
    dashboard = watch(world)

    def readmit():
        return authenticator.authenticate("127.0.0.1", b"head", f"Bearer {token}".encode())

    pages = [Page(dashboard, readmit) for _ in range(20)]
    world.wait(RECHECK_S)
    assert world.calls.count(("service-location", "check_token")) == 1
    assert not any(page.open.called for page in pages)
    locator.revoke_tokens([{"user": "root"}])
    world.wait(RECHECK_S + 10)
    assert all(page.open.called for page in pages)
