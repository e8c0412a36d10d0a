import threading
from contextlib import closing

from support.reactor import Runner
from twisted.internet.defer import Deferred

from cobaltlike.component.store.store import Store
from cobaltlike.component.threads import ThreadWorker
from cobaltlike.timing.waiting import sleep, within

SCHEMA = ["CREATE TABLE notes (key INTEGER PRIMARY KEY, record TEXT NOT NULL)"]


def test_no_commit_waits_for_a_slow_query_or_a_hung_folder(tmp_path):
    over = threading.Event()

    async def commit_meanwhile(store, reactor):
        notes = store.table("notes", str)
        store._database._browser.create_function("slow", 0, over.wait)
        query = Deferred.fromCoroutine(store.browse("SELECT slow()"))
        other = Deferred.fromCoroutine(store.another_worker().run(over.wait))
        await sleep(reactor, 0)
        try:
            await within(reactor, 60, store.write(lambda: notes.put(1, "a")))
        finally:
            over.set()
        return notes[1], await query, await other

    with closing(Runner()) as runner:
        store = Store(tmp_path / "test.db", SCHEMA, runner.reactor, ThreadWorker(runner.reactor))
        assert runner.run(commit_meanwhile(store, runner.reactor)) == ("a", [(1,)], True)
        store.close()
