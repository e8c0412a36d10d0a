from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fakes import InlineWorker, finish
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.component.store import feed
from cobaltlike.component.store.mirror import Mirror
from cobaltlike.component.store.store import Store


class Source:
    def __init__(self, path, clock):
        schema = ["CREATE TABLE notes (key PRIMARY KEY, record)"]
        self.clock = clock
        self.store = Store(path, schema, clock, InlineWorker())
        self.notes = self.store.table("notes", int)
        self.restart()

    def restart(self):
        self.feed = feed.ChangeFeed(self.clock)
        self.feed.publish(self.notes)

    def set(self, key, value):
        change = self.notes.put if value is not None else lambda key, _: self.notes.delete(key)
        finish(self.clock, self.store.write(lambda: change(key, value)))

    async def call(self, method, cursor, wait_s, timeout_s):
        return msgspec.to_builtins(await self.feed.read(cursor, wait_s))


@pytest.fixture
def source(tmp_path, clock):
    return Source(tmp_path / "feed.db", clock)


def test_a_waiting_reader_hears_of_a_change_without_any_time_passing(source, clock):
    changes = []
    mirror = Mirror(clock, source, on_sync=lambda: changes.append("synced"))
    copy = mirror.table("notes", int, lambda *change: changes.append(change))

    async def follow():
        with suppress(CancelledError):
            await mirror.follow()

    following = Deferred.fromCoroutine(follow())
    source.set("a", 1)
    source.set("a", None)
    assert (copy, changes) == ({}, ["synced", ("a", None, 1), ("a", 1, None)])
    following.cancel()


def test_a_quiet_feed_answers_when_the_wait_is_over(source, clock):
    cursor, began = finish(clock, source.feed.read(None, 0)).cursor, clock.seconds()
    page = finish(clock, source.feed.read(cursor, 1e9), within_s=1000)
    assert (page.changes, page.reset, clock.seconds() - began) == ([], False, feed.MAX_WAIT_S)


STEPS = st.sampled_from(["pull", "pull", "restart"]) | st.lists(
    st.tuples(st.integers(0, 9), st.none() | st.integers(0, 3)), max_size=30
)


def test_a_mirror_converges_through_paging_compaction_and_restarts(source, clock, monkeypatch):
    monkeypatch.setattr(feed, "PAGE_SIZE", 2)
    monkeypatch.setattr(feed, "KEPT_DELETIONS", 3)

    @given(st.lists(STEPS, max_size=25))
    def check(steps):
        source.notes._watchers.clear()
        source.restart()
        mirror = Mirror(clock, source, on_sync=lambda: None)
        copy = mirror.table("notes", int, lambda *change: None)
        for step in steps:
            if step == "pull":
                finish(clock, mirror._pull(0))
                assert not mirror.synced or copy == dict(source.notes)
            elif step == "restart":
                source.restart()
            else:
                for key, value in step:
                    source.set(key, value)
        finish(clock, mirror.catch_up())
        assert copy == dict(source.notes)
        assert len(source.feed._log) <= 2 * (10 + 3) + 3

    check()
