"""One user's flood of calls beside another's single ones, on a fake clock."""

import json
from itertools import takewhile
from pathlib import Path

import pytest
from support.fakes import one_timer, run_clock
from support.lines import Line, head
from support.world import ADMIN, user

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.rpc.decorators import exposed
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.rpc.http_server import RpcServer
from cobaltlike.component.rpc.throttle import CONTENTION_S, Throttle
from cobaltlike.config.head import CallLimits
from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Code, Fault, FaultCause
from cobaltlike.queue_manager.queues import limits as queue_limits
from cobaltlike.timing.waiting import sleep

ANN, BOB = user("ann"), user("bob")


class Worker(Component):
    name = "worker"

    def __init__(self, clock):
        super().__init__(clock, None)
        self.began = []

    @exposed(Role.USER)
    async def work(self, seconds: float, *, caller: Caller) -> None:
        self.began.append(caller.name)
        await sleep(self.clock, seconds)

    @exposed(Role.USER)
    async def block(self, seconds: float, *, caller: Caller) -> None:
        self.began.append(caller.name)
        self.clock.rightNow += seconds

    @exposed(Role.USER)
    async def poll(self, wait_s: float) -> None:
        await sleep(self.clock, wait_s)

    @exposed(Role.USER, waits=True)
    async def verify(self, seconds: float) -> None:
        await sleep(self.clock, seconds)

    @exposed(Role.NODE)
    async def report(self, seconds: float) -> None:
        await self.work(seconds, caller=Caller.node("n1"))


class Site:
    def __init__(self, clock, **limits):
        self.clock, self.worker = clock, Worker(clock)
        throttle = Throttle(clock, CallLimits(**limits))
        calls = Dispatcher(self.worker)
        self.server = RpcServer(clock, calls, lambda line: line.caller, throttle=throttle)

    def wait(self, seconds):
        run_clock(self.clock, seconds)

    def send(self, sender, method, seconds, batch=0):
        """From a caller, or on a connection that is open. No timer runs."""
        line = sender if isinstance(sender, Line) else Line(self, self.server, sender)
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": [seconds]}
        body = json.dumps([call] * batch or call).encode()
        line.clear()
        line.protocol.dataReceived(head(len(body)) + body)
        return line

    def busy_share(self, lines, cost_s, others=(), seconds=20):
        """The time for which these connections' calls run, if each calls again at once."""
        before, steps = self.worker.began.count("ann"), round(seconds / 0.01)
        for step in range(steps):
            for line in lines:
                if line.value():
                    assert "result" in reply(line)
                    self.send(line, "work", cost_s)
            if step % 100 == 0:
                assert all(self.send(other, "block", 0).value() for other in others)
            self.wait(0.01)
        return (self.worker.began.count("ann") - before) * cost_s / seconds


def reply(line):
    return json.loads(line.value().partition(b"\r\n\r\n")[2])


@pytest.fixture
def site(clock):
    return Site(clock)


def test_a_users_further_calls_wait_in_order_while_anothers_run(site):
    lines = [site.send(ANN, "work", 0.1) for _ in range(10)]
    site.send(BOB, "work", 0.1)
    assert site.worker.began == [*["ann"] * 4, "bob"]
    site.wait(0.25)
    assert [bool(line.value()) for line in lines] == [True] * 8 + [False] * 2


@pytest.mark.parametrize(("caller", "method"), [(ADMIN, "work"), (Caller.node("n1"), "report")])
def test_daemons_admins_and_nodes_never_wait(site, caller, method):
    for _ in range(3):
        site.send(BOB, "block", 0)
        lines = [site.send(caller, method, 1) for _ in range(50)]
        site.wait(1)
        assert all("result" in reply(line) for line in lines)


def test_a_user_who_is_alone_is_answered_without_any_timer(site):
    line = site.send(ANN, "block", 0.01)
    for number in range(1000):
        if number % 100 == 0:
            site.send(ADMIN, "block", 0)
            site.send(BOB, "poll", 1000)  # Nor does somebody who only watches count.
        assert site.send(line, "block", 0.01).value()


def test_a_loop_of_commands_is_not_slowed_beside_others(site):
    for _ in range(200):
        assert site.send(BOB, "block", 0.002).value()
        assert site.send(ANN, "block", 0.005).value()
        site.wait(0.04)


@pytest.mark.first_case
@pytest.mark.parametrize("cost_s", [0.0099, 0.4999])
@pytest.mark.parametrize("share", [0.1, 0.25])
def test_a_flood_gets_its_share_beside_others_and_everything_alone(clock, cost_s, share):
    site = Site(clock, at_once=1, share=share, max_wait_s=1000)
    lines = [site.send(ANN, "work", cost_s) for _ in range(20)]
    assert site.busy_share(lines, cost_s) > 0.95
    assert site.busy_share(lines, cost_s, [BOB]) == pytest.approx(share, abs=0.03)
    site.wait(CONTENTION_S)
    assert site.busy_share(lines, cost_s) > 0.95


def test_calls_that_take_no_time_count_too(site):
    site.send(BOB, "block", 0)
    line = Line(site, site.server, ANN)
    answered = takewhile(bool, (site.send(line, "block", 0).value() for _ in range(5000)))
    assert 2000 < len(list(answered)) < 3000
    site.wait(0.01)
    assert "result" in reply(line)


def test_two_floods_do_not_pause_each_other(site):
    for caller in (ANN, BOB):
        for _ in range(100):
            site.send(caller, "work", 1)
    site.wait(5)
    site.worker.began.clear()
    site.wait(10)
    assert site.worker.began.count("ann") == site.worker.began.count("bob") == 40


@pytest.mark.parametrize(("connections", "batch"), [(50, 0), (1, 50)])
def test_the_reactor_has_a_turn_between_any_two_blocking_calls_of_a_flood(site, connections, batch):
    lines = [site.send(ANN, "block", 0.3, batch) for _ in range(connections)]
    assert len(site.worker.began) == 3  # That is the burst.
    one_timer(site.clock)
    assert len(site.worker.began) == 4
    assert site.send(BOB, "block", 0).value()
    site.wait(25)
    assert site.worker.began.count("ann") == 50
    assert not any(b"error" in line.value() for line in lines)


def test_long_polls_take_no_turn_and_no_time_while_they_wait(site):
    polls = [site.send(ANN, "poll", 40) for _ in range(20)]
    site.wait(39)
    site.send(BOB, "block", 0)
    assert site.send(ANN, "block", 0).value()
    site.wait(1)
    assert all("result" in reply(line) for line in polls)


def test_a_call_that_waits_for_minutes_does_not_lock_its_user_out(site):
    waiting = site.send(ANN, "verify", 100)
    for _ in range(90):
        site.wait(1)
        site.send(BOB, "block", 0)
        assert site.send(ANN, "block", 0).value()
    site.wait(10)
    assert "result" in reply(waiting)


def test_a_call_that_waits_too_long_is_refused_and_has_done_nothing(site):
    *running, last = (site.send(ANN, "work", 100) for _ in range(5))
    site.wait(29.9)
    assert not last.value()
    site.wait(0.1)
    error = reply(last)["error"]
    assert error["code"] == Code.UNAVAILABLE
    assert "ann makes too many calls" in error["message"] and "limit of 30" in error["message"]
    site.wait(100)
    assert len(site.worker.began) == len(running)
    assert site.send(last, "block", 0).value()


def test_hanging_up_neither_frees_a_turn_nor_leaves_a_call_waiting(site):
    for _ in range(1000):
        site.send(ANN, "work", 1).close()
    site.wait(10)
    assert len(site.worker.began) == 4


def test_faults_give_their_turns_back(site):
    line = Line(site, site.server, ANN)
    for _ in range(10):
        assert "malformed JSON" in line.send(head(1) + b"{")
        assert "error" in reply(site.send(line, "nothing", 0))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("calls: {share: 0.5}", "a percentage from 1% to 100%"),
        ("calls: {share: 0%}", "a percentage from 1% to 100%"),
        ("calls: {at_once: 0}", "at_once"),
        ("forker: {script_memory: 512}", "64M or more"),
        ("forker: {script_memory: 101%}", "a percentage from 1% to 100%"),
        ("forker: {script_tasks: 7}", "8 or more"),
    ],
)
def test_a_limit_that_would_stop_all_work_is_refused(text, problem):
    with pytest.raises(Fault, match=problem):
        parse_settings(text, Path("test.yaml"))


@pytest.mark.limit("One user's jobs in a queue", "queue_manager.queues.limits.MAX_JOBS_OF_USER")
def test_a_flood_of_submissions_ends_at_a_limit_while_others_submit(world, monkeypatch):
    monkeypatch.setattr(queue_limits, "MAX_JOBS_OF_USER", 3)
    for _ in range(3):
        world.submit()
    with pytest.raises(Fault, match="alice would be over the limit of 3 jobs") as refusal:
        world.submit()
    assert refusal.value.cause == FaultCause.QUEUE_FULL
    assert world.submit(by="bob")
