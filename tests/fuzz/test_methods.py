"""Whatever the arguments, a method answers or refuses, and the daemons go on and can restart."""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from support.busy import ALL_DAEMONS, OWNER, BusyWorld
from support.calls import CALLS, FRESH, QUEUED, places, spoilt
from support.fakes import finish
from support.fuzzing import VALUES, capped, made_by, mangle
from support.world import ADMIN

from cobaltlike.admin.databases import records
from cobaltlike.component.rpc.decorators import marked
from cobaltlike.component.store.store import Store
from cobaltlike.faults import Fault

pytestmark = pytest.mark.timeout(1800)

METHODS = {method: daemon for daemon, calls in CALLS.items() for method in calls}
ALWAYS_REFUSED = {"interactive_job_complete", "set_run_walltime", "inspect_nodes"}
#: The next call would find its work done, so it needs another world.
WORK_ONCE = (
    "del_",
    "remove_",
    "release_",
    "revoke_",
    "run_",
    "requeue_",
    "start_",
    "add_reserv",
    "add_process",
    "find_job",
    "delete_",
    "retire_",
    "allocate_",
)
READINGS = {
    "scheduler": ["get_estimates", "get_forecast", "check_reservations"],
    "system": ["get_backfill_windows", "get_node_status", "get_queue_assignments"],
    "queue-manager": ["get_timelines"],
}


class Trial:
    """A busy world that is held to the rule after every call."""

    def __init__(self, world, shelves, errors):
        self.world, self._shelves, self._errors = world, shelves, errors
        self.has_stored = False
        self._names = (f"new{number}" for number in itertools.count())
        paths = {path for path, _, _ in shelves}
        self._onlookers = {path: sqlite3.connect(path) for path in paths}

    def call(self, daemon, method, arguments, caller=ADMIN):
        """Whether it was answered."""
        arguments = json.loads(json.dumps(arguments).replace(FRESH, next(self._names)))
        clock, before = self.world.clock, self._versions()
        began, story = clock.seconds(), f"{method}{str(arguments)[:1500]}"
        with capped():
            try:
                finish(clock, self.world.called_by(caller, daemon).call(method, *arguments), 100)
            except Fault as fault:
                assert "internal error" not in str(fault), (story, self._errors)
                assert len(str(fault)) < 2000, story
                is_answered = False
            else:
                is_answered = True
            self.world.wait(0)
        if changed := {path for path, _ in self._versions() - before}:
            assert is_answered or clock.seconds() > began, f"refused, but stored: {story}"
            self.has_stored = True
            self._load(changed)
            self._read_everything()
        assert not self._errors, story
        return is_answered

    def carry_on(self):
        with capped():
            for daemon in ALL_DAEMONS:
                self.world.restart(daemon)
            self.world.wait(150)
        self._read_everything()
        self._load(self._onlookers)
        assert not self._errors

    def close(self):
        for onlooker in self._onlookers.values():
            onlooker.close()

    def _versions(self):
        ask = "PRAGMA data_version"
        return {(path, *one.execute(ask).fetchone()) for path, one in self._onlookers.items()}

    def _load(self, paths):
        """As a restart would, and the archives too, which it leaves for later."""
        return [records(*shelf) for shelf in self._shelves if shelf[0] in paths]

    def _read_everything(self):
        with capped():
            for daemon, life in self.world.lives.items():
                wire = self.world.called_by(ADMIN, daemon)
                for name, (_, marks) in marked(life.component).items():
                    if marks.view and name.startswith("get_"):
                        getattr(wire, name)([dict.fromkeys(marks.view.fields, "*")])
                for name in READINGS.get(daemon, ()):
                    getattr(wire, name)()


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with closing(BusyWorld(tmp_path_factory.mktemp("busy"))) as world:
        world.fill()
    return world


@pytest.fixture
def trial(busy, tmp_path, errors, monkeypatch):
    """Each one begins from a copy of the busy world."""
    shelves = {}

    def noting(open_shelf):
        def wrapper(store, name, kind):
            shelves[store.path, name, kind] = None
            return open_shelf(store, name, kind)

        return wrapper

    monkeypatch.setattr(Store, "table", noting(Store.table))
    monkeypatch.setattr(Store, "archive", noting(Store.archive))

    @contextmanager
    def begin():
        folder, errors[:] = tmp_path / "world", []
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(busy.folder, folder, ignore=shutil.ignore_patterns("pxelinux.cfg"))
        with closing(BusyWorld(folder)) as world:
            start, world.mailbox = world.forker._start, []
            world.forker._start = lambda task: start(replace(task, argv=["sleep", "5"]))
            world.resume(busy.outside(), busy.forker.reports)
            with closing(Trial(world, shelves, errors)) as trial:
                yield trial
                trial.carry_on()

    return begin


def spoilt_calls(random, daemon):
    """One of each method, in any order."""
    calls = []
    for method, arguments in random.sample(list(CALLS[daemon].items()), len(CALLS[daemon])):
        for _ in range(random.randint(1, 2)):
            place, old = random.choice([*places(arguments)] or [((), None)])
            size = random.choice([1, -1]) * 10 ** random.uniform(-3, 18)
            like = (
                mangle(random, [old]) if isinstance(old, str) else random.choice([size, int(size)])
            )
            new = random.choice([like, random.choice(VALUES)])
            arguments = spoilt(arguments, place, new if place else [new])
        calls.append((daemon, method, arguments, random.choice([ADMIN, ADMIN, OWNER])))
    return calls


def test_every_method_has_a_sound_call(trial):
    with trial() as each:
        for daemon, calls in CALLS.items():
            assert set(each.world.called_by(ADMIN, daemon).listMethods()) == set(calls)


@pytest.mark.parametrize("daemon", CALLS)
def test_spoilt_calls_of_every_method_in_any_order(fuzz, trial, daemon):
    def check(calls):
        with trial() as each:
            for call in calls:
                each.call(*call)

    fuzz(made_by(spoilt_calls, daemon), check, examples=4)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "daemon"), METHODS.items())
def test_every_awkward_value_in_every_place(trial, daemon, method):
    @contextmanager
    def prepared():
        with trial() as each:
            if method in ("run_jobs", "start_jobs"):
                each.world.scheduler.disable()
                each.world.queue_manager.set_jobs([{"jobid": QUEUED}], {"nodes": 1})
            yield each

    sound = CALLS[daemon][method]
    with prepared() as each:  # Or the spoilt ones might all be refused for the same dull reason.
        assert each.call(daemon, method, sound) != (method in ALWAYS_REFUSED)
    for place, _ in places(sound):
        values = list(VALUES)
        while values:
            with prepared() as each:
                while values and not (each.has_stored and method.startswith(WORK_ONCE)):
                    each.call(daemon, method, spoilt(sound, place, values.pop()))
