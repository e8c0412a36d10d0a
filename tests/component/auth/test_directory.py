"""Look-ups of users and groups, on a fake clock, with workers that answer only when told to."""

import grp
import pwd
from functools import partial

import pytest
from support.fakes import InlineWorker, finish, run_clock
from support.lines import Line
from twisted.internet.defer import Deferred

from cobaltlike.component.auth.directory import THREADS, TIMEOUT_S, Directory
from cobaltlike.component.auth.identity import Accounts
from cobaltlike.component.rpc import connection_limits
from cobaltlike.component.rpc.http_server import RpcServer
from cobaltlike.faults import Unavailable

NOBODY = pwd.getpwnam("nobody")


class SlowWorkers:
    def __init__(self):
        self.hanging = []

    async def run(self, work):
        self.hanging.append(turn := Deferred())
        await turn
        return work()

    def answer(self):
        while self.hanging:
            self.hanging.pop().callback(None)


@pytest.fixture
def workers():
    return SlowWorkers()


@pytest.fixture
def directory(clock, workers):
    return Directory(clock, lambda: workers)


def started(work):
    outcomes = []
    Deferred.fromCoroutine(work).addCallbacks(outcomes.append, lambda f: outcomes.append(f.value))
    return outcomes


def test_users_and_their_groups_are_found(clock):
    directory, own = Directory(clock, InlineWorker), grp.getgrgid(NOBODY.pw_gid).gr_name
    user = finish(clock, directory.user("nobody"))
    assert user == ("nobody", NOBODY.pw_uid, NOBODY.pw_gid, NOBODY.pw_dir)
    assert finish(clock, directory.user_with_uid(user.uid)) == user
    assert finish(clock, directory.is_in_any("nobody", ["no-such-group", own]))
    assert not finish(clock, directory.is_in_any("nobody", ["root", "\0"]))
    for name in ("no-such-user", "", "a\0b"):
        assert finish(clock, directory.user(name)) is None
        assert not finish(clock, directory.is_in_any(name, [own]))


def test_one_question_takes_one_thread_however_often_it_is_asked(clock, directory, workers):
    for _ in range(THREADS + 1):
        with pytest.raises(Unavailable, match=r"cannot look up user 'nobody'.* no answer in 4 s"):
            finish(clock, directory.user("nobody"), TIMEOUT_S)
    again, other = started(directory.user("nobody")), started(directory.user("root"))
    assert len(workers.hanging) == 2
    workers.hanging.pop().callback(None)
    assert (again, other[0].uid) == ([], 0)
    workers.answer()
    assert again[0].name == "nobody"


def test_with_all_threads_taken_a_question_waits_and_is_dropped_when_nobody_wants_it(
    clock, directory, workers
):
    given_up = [started(directory.user(f"user{number}")) for number in range(2 * THREADS)]
    run_clock(clock, TIMEOUT_S)
    assert all(isinstance(outcome, Unavailable) for (outcome,) in given_up)
    waiting = started(directory.user("root"))
    assert len(workers.hanging) == THREADS
    for _ in range(2):
        workers.hanging.pop().callback(None)
    assert waiting[0].uid == 0
    assert len(workers.hanging) == THREADS - 1


@pytest.fixture
def connect(make_world, directory):
    world, accounts = make_world(nodes=0, daemons=["system"]), Accounts()
    server = RpcServer(
        world.clock,
        world.lives["system"].dispatcher,
        lambda line: accounts.with_uid(line.caller),
        look_up=partial(accounts.look_up, directory),
    )
    return partial(Line, world, server)


def test_a_users_call_waits_for_the_look_up_and_roots_does_not(connect, workers):
    assert (line := connect(NOBODY.pw_uid)).ping() == ""
    assert "pong" in connect(0).ping()
    workers.answer()
    assert b"pong" in line.value()
    assert "pong" in line.ping()


def test_connections_are_limited_before_and_after_the_look_up(connect, workers, monkeypatch):
    monkeypatch.setattr(connection_limits, "MAX_PER_CALLER", 2)
    lines = [connect(NOBODY.pw_uid) for _ in range(3)]
    assert b"has the limit of 2 connections" in lines.pop().value()
    workers.answer()
    extra = connect(NOBODY.pw_uid)
    workers.answer()
    assert "nobody has the limit of 2 connections" in extra.ping()
    assert extra.disconnecting
    assert all("pong" in line.ping() for line in lines)
