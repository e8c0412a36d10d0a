import resource
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.accounts import parse, read_logs
from support.fakes import InlineWorker, finish, run_clock
from support.world import Life
from twisted.internet.defer import Deferred

from cobaltlike.accounting import log as ledger_module
from cobaltlike.accounting.log import AccountingLog
from cobaltlike.accounting.records import as_day, as_line
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings, parse_settings

SCHEMA = [
    "CREATE TABLE ledger (key INTEGER PRIMARY KEY, record TEXT NOT NULL);"
    "CREATE TABLE notes (key INTEGER PRIMARY KEY, record TEXT NOT NULL)"
]


class Mortal(InlineWorker):
    """Stops for good after so many pieces of work, before the last one's result is seen."""

    def __init__(self):
        self.left, self.done = None, 0

    async def run(self, work):
        result = work()
        self.done += 1
        if self.done == self.left:
            await Deferred()
        return result


class Daemon:
    def __init__(self, folder, clock, settings=None):
        self.clock, self.life, self.worker = clock, Life(clock), Mortal()
        self.store = Store(folder / "test.db", SCHEMA, self.life, self.worker)
        self.ledger = AccountingLog(self.life, self.store, settings or Settings(), "")
        self.notes = self.store.table("notes", str)
        self.notes.trigger(lambda old, new: self.ledger.record("Q", new, {"old": old}))
        Deferred.fromCoroutine(self.ledger.keep_writing())

    def note(self, *numbers):
        finish(self.clock, self.store.write(lambda: [self.notes.put(n, str(n)) for n in numbers]))

    def kill(self):
        self.life.alive = False
        self.store.close()


@pytest.fixture
def daemon(tmp_path, clock):
    return Daemon(tmp_path, clock)


@pytest.fixture
def today(tmp_path, clock):
    return tmp_path / "accounting" / as_day(clock.seconds())


@pytest.fixture
def logged(today, clock):
    def logged():
        run_clock(clock, 30)
        return [int(record.subject) for record in read_logs(today.parent)]

    return logged


def test_a_line_is_in_cobalts_format():
    fields = {"b": None, "a": ("x", "y z", 'q"\\'), "C": 1.2345, "d": False, "e": "1,2", "f": ""}
    line = as_line(1_800_000_000, "E", 7, fields)
    assert line[19:] == ';E;7;C=1.23 a=x,"y z","q\\"\\\\" b=None d=False e="1,2" f=\n'


@given(st.lists(st.sampled_from([*" =;,\"'\\\n\r\t\x1b\x85\u2028\xa0\ud800é", "user", " user="])))
def test_no_text_makes_a_record_or_a_field(pieces):
    text = "".join(pieces)
    (line,) = as_line(0, "E", 1, {"a": text, "b": (text, text), "c": "end"}).splitlines()
    assert line.isprintable()
    assert list(parse(line).fields) == ["a", "b", "c"]
    assert [word[:2] for word in shlex.split(line.split(";")[3])] == ["a=", "b=", "c="]


def test_a_transaction_that_fails_leaves_no_record(daemon, clock, logged):
    with pytest.raises(ZeroDivisionError):
        finish(clock, daemon.store.write(lambda: (daemon.notes.put(1, "1"), 1 / 0)))
    daemon.note(2)
    assert logged() == [2]


def test_a_burst_costs_two_commits_and_two_visits_to_the_file(daemon, logged):
    for number in range(50):
        daemon.note(number)
    assert daemon.worker.done == 50
    assert logged() == list(range(50))
    assert daemon.worker.done == 54


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_each_record_is_written_once_wherever_the_daemon_dies(daemon, tmp_path, logged, steps):
    daemon.note(1, 2)
    assert logged() == [1, 2]
    daemon.note(3, 4)
    daemon.worker.left = daemon.worker.done + steps
    logged()
    daemon.kill()
    Daemon(tmp_path, daemon.clock).note(5)
    assert logged() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data[:-9], [1, 2, 3]),
        (lambda data: data[:-9] + bytes(9), [1, 2, 3]),
        (lambda data: b"", [1, 2, 3]),
        (lambda data: data.replace(b";Q;3;", b";Q;99;")[:-1], [1, 2, 99, 3]),
    ],
    ids=["torn", "zeros", "emptied", "edited"],
)
def test_a_batch_that_was_cut_short_is_completed(daemon, tmp_path, today, logged, damage, expected):
    daemon.note(1, 2, 3)
    daemon.worker.left = daemon.worker.done + 3
    assert logged() == [1, 2, 3]
    daemon.kill()
    today.write_bytes(damage(today.read_bytes()))
    Daemon(tmp_path, daemon.clock)
    assert logged() == expected


def test_a_file_that_cannot_grow_gets_the_rest_later(daemon, today, clock, logged, errors):
    today.parent.mkdir()
    today.write_text(as_line(0, "Q", 0, {"padding": "x" * 2**22}))
    daemon.note(1, 2, 3)
    limits, size = resource.getrlimit(resource.RLIMIT_FSIZE), today.stat().st_size + 70
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        run_clock(clock, 60)
        daemon.note(4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert today.stat().st_size == size
    assert "File too large" in errors.pop()
    assert logged() == [0, 1, 2, 3, 4]


@pytest.mark.limit("Accounting records that wait, in each daemon", "accounting.log.MAX_WAITING")
def test_the_outbox_is_bounded_and_the_loss_is_logged(daemon, today, logged, errors, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_WAITING", 3)
    today.parent.write_text("in the way")
    daemon.note(1, 2, 3, 4, 5)
    assert (logged(), len(daemon.notes)) == ([], 5)
    today.parent.unlink()
    assert logged() == [1, 2, 3]
    dropping, failing, loss = errors
    assert "further ones are dropped" in dropping
    assert f"cannot write the accounting log in {today.parent}" in failing
    assert "lacks 2 records" in loss
    errors.clear()


def test_a_record_goes_to_the_file_of_its_own_day(daemon, tmp_path, today, clock, logged):
    daemon.note(1)
    daemon.kill()
    clock.advance(86400)
    Daemon(tmp_path, clock).note(2)
    assert logged() == [1, 2]
    assert len(today.read_text().splitlines()) == 1


def test_settings_name_the_folder_and_the_resource(tmp_path, clock):
    text = "accounting: {folder: logs/here, resource_name: breadboard}"
    Daemon(tmp_path, clock, parse_settings(text, Path(tmp_path, "s.yaml"))).note(1)
    run_clock(clock, 2)
    assert read_logs(tmp_path / "logs/here")[0].fields["resource"] == "breadboard"
