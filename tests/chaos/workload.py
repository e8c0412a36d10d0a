"""What the users do: a stream of jobs and reservations, and changes to them at random moments.

One thread makes all calls, so it is always clear which request was the last to be acknowledged.
"""

import copy
import heapq
import os
import random
import re
import shutil
import time
from functools import partial
from itertools import count
from pathlib import Path

from chaos import disks
from chaos.admin import METERED, PROJECTS, Admin
from chaos.calls import Calls
from chaos.evidence import Change, ConsoleLog, Reservation, Span
from chaos.images import Images
from chaos.marks import Marks
from chaos.plans import Plans
from chaos.plants import FAVOURED
from chaos.users import USERS
from cobaltlike.parsing.urls import CONSOLE

_IN_FLIGHT = 60
_RESERVED_FOR_S = (4, 10, 20)
_GRANT_EVERY_S = 4
_IMAGE_CHANGE_EVERY_S = 1.5
_LOOK_EVERY_S = 0.3
_ARRAY_SIZE = 4


class Workload:
    """Submits, changes and deletes jobs, and makes reservations, as users would."""

    def __init__(self, testbed, seed):
        self.submissions = []
        path = testbed.folder.path
        self.marks = Marks(path / "marks")
        self._testbed = testbed
        self._random = random.Random(f"users {seed}")
        self._calls = Calls(testbed, seed)
        self._admin = Admin(testbed, self._calls)
        self._images = Images(self._calls, path)
        self._plans = Plans(path, self._images, FAVOURED.get(testbed.plant, ()))
        self._numbers = count()
        self._live = {}
        self._to_extend = set()
        self._agenda = []
        self._looked = 0
        self._is_finished = False
        self._reservation = None
        self._reservations = []
        self._consoles = []
        os.mkfifo(path / "silence")
        (path / "marks").touch()
        shutil.copy(Path(__file__).with_name("job.sh"), path)
        for name, mode in {"silence": 0o666, "marks": 0o666, "job.sh": 0o755}.items():
            (path / name).chmod(mode)
        disks.open_to_scripts(testbed.folder, testbed.pools)

    def start(self):
        self._admin.start()
        self._images.start()
        self._grant()
        self._repeat(_IMAGE_CHANGE_EVERY_S, partial(self._images.change, self._random))
        self._repeat(1, self._reserve)

    def step(self):
        """Returns whether there was room for more jobs."""
        self.attend()
        return len(self._live) < _IN_FLIGHT and self._submit(self._random.choice(list(USERS)))

    def finish(self):
        """No more is submitted. The jobs that are left still need `attend`."""
        self._is_finished = True

    def attend(self):
        """Look at the queue, and do what is due."""
        now = time.monotonic()
        self._look()
        while self._agenda and self._agenda[0][0] <= now:
            heapq.heappop(self._agenda)[-1]()
            self._look()

    def records(self):
        """Its part of the evidence."""
        return {
            "submissions": self.submissions,
            "runs": self.marks.runs(),
            "site": self._admin.site,
            "images": self._images.added,
            "reservations": self._reservations,
            "consoles": self._consoles,
            "acts": dict(self._calls.acts),
            "refusals": dict(self._calls.refusals),
        }

    def _later(self, delay_s, act, *arguments):
        entry = time.monotonic() + delay_s, next(self._numbers), partial(act, *arguments)
        heapq.heappush(self._agenda, entry)

    def _repeat(self, period_s, act):
        if not self._is_finished:
            act()
            self._later(period_s, self._repeat, period_s, act)

    def _grant(self):
        """This goes on after `finish`, for the jobs that are left."""
        self._admin.grant()
        self._later(_GRANT_EVERY_S, self._grant)

    def _look(self):
        if time.monotonic() < self._looked + _LOOK_EVERY_S:
            return
        self._looked = time.monotonic()
        listed = self._calls.call(None, "queue-manager", "get_jobs", [{"jobid": "*", "state": "*"}])
        states = {job["jobid"]: job["state"] for job in listed}
        for one in list(self._live.values()):
            state = states.get(one.jobid)
            if state is None:
                one.life.last = time.time()
                del self._live[one.jobid]
                self._later(0, self._read_console, one)
            elif state == "dep_fail":
                one.was_dep_fail = True
                self._delete(one)
            elif state == "running" and (one.needs_extension or one.jobid in self._to_extend):
                self._extend(one)

    # Jobs

    def _submit(self, user):
        dice = self._random
        reservation = self._reservation if self._reservation_is_for(user) else None
        plans = [
            self._plans.job(
                f"j{next(self._numbers)}", user, dice, reservation, self.submissions[-9:]
            )
            for _ in range(dice.randint(1, 4))
        ]
        specs = [spec for _, spec in plans]
        jobs = self._calls.attempt(user, "queue-manager", "add_jobs", specs)
        for (plan, _), job in zip(plans, jobs or (), strict=bool(jobs)):
            for index in range(_ARRAY_SIZE if plan.array else 1):
                one = copy.deepcopy(plan)
                one.key += f".{index}" * bool(plan.array)
                one.jobid, one.life = job["jobid"] + index, Span(time.time())
                self.submissions.append(one)
                self._live[one.jobid] = one
                self._plan_acts(one)
        return bool(jobs)

    def _plan_acts(self, one):
        acts = {
            "alter": partial(self._change, self._plans.alteration),
            "move": partial(self._change, self._plans.move),
            "hold": self._hold,
            "extend": lambda one: self._to_extend.add(one.jobid),
            "delete": self._delete,
        }
        for trait, act in acts.items():
            if self._plans.has(trait, self._random):
                self._later(4 * self._random.random() ** 3, self._if_live, act, one)
        if one.request["user_hold"]:
            one.holds.append(Span(0))
            self._later(self._random.uniform(1, 4), self._release, one)

    def _if_live(self, act, one):
        if one.jobid in self._live:
            act(one)

    def _change(self, draw, one):
        """Each change has a new tag, which the script shows."""
        fields = draw(one, self._random) | {"envs": {"TAG": str(next(self._numbers))}}
        change = Change(time.time(), self._plans.pinned(fields))
        is_made = bool(self._set(one, fields))
        if self._calls.was_repeated and not is_made:
            specs = [{"jobid": one.jobid, "envs": "*"}]
            (job,) = self._calls.call(one.user, "queue-manager", "get_history", specs)
            is_made = job["envs"] == fields["envs"]
        if is_made:
            one.changes.append(change)

    def _hold(self, one):
        if any(job["user_hold"] for job in self._set(one, {"user_hold": True}) or ()):
            one.holds.append(Span(time.time()))
        self._later(self._random.uniform(0.5, 4), self._release, one)

    def _release(self, one):
        for hold in one.holds:
            hold.last = min(hold.last, time.time())
        self._set(one, {"user_hold": False})

    def _set(self, one, fields):
        specs = [{"jobid": one.jobid, "user_hold": "*"}]
        return self._calls.attempt(one.user, "queue-manager", "set_jobs", specs, fields)

    def _extend(self, one):
        self._to_extend.discard(one.jobid)
        if not (one.overruns or one.is_extended):
            minutes = 0.5 if one.needs_extension else 7
            one.extensions_asked.append(minutes)
            call = "scheduler", "extend_job", one.jobid, minutes
            one.is_extended = self._calls.attempt(one.user, *call) is not None

    def _delete(self, one):
        one.deleted = True
        force = self._random.random() < 0.3
        self._calls.call(one.user, "queue-manager", "del_jobs", [{"jobid": one.jobid}], force)

    def _read_console(self, one):
        """Its owner asks for each node's, and now and then another user does."""
        readers = [one.user]
        if self._random.random() < 0.1:
            readers.append(self._random.choice([user for user in USERS if user != one.user]))
        for node in sorted({node for run in self.marks.runs(one.key) for node in run.disks}):
            for reader in readers:
                text = self._calls.attempt(reader, CONSOLE, "get_console_log", node, one.jobid)
                if text is not None:
                    marks = sorted(set(re.findall("<mark=([^>]*)>", text)))
                    self._consoles.append(ConsoleLog(one.key, node, reader, marks))

    # Reservations

    def _reservation_is_for(self, user):
        return self._reservation is not None and self._reservation["users"] == user

    def _reserve(self):
        if self._reservation:
            return
        dice = self._random
        user = dice.choice(list(USERS))
        projects = [name for name in PROJECTS if user in PROJECTS[name] and name != METERED]
        queue = dice.choice(["default", "default", "ssh"])
        spec = {
            "name": f"{queue}-{next(self._numbers)}",
            "queue": queue,
            "start": time.time() + self._testbed.offset_s,
            "duration": 900,
            "nodecount": dice.choice([2, 3]),
            "users": user,
            "project": dice.choice(projects or [None]),
        }
        if dice.random() < 0.3:
            spec["kernel"] = self._images.choose(user, dice)
        is_made = self._calls.attempt(user, "scheduler", "add_reservations", [spec])
        if is_made or self._calls.was_repeated:
            self._reservation = spec
            held = time.time(), self._reserved_nodes()
            self._later(dice.choice(_RESERVED_FOR_S), self._give_back, *held)
            self._submit(user)

    def _reserved_nodes(self):
        specs = [{"name": self._reservation["name"], "partitions": "*"}]
        listed = self._calls.call(None, "scheduler", "get_reservations", specs)
        return [node for one in listed for node in one["partitions"].split(":") if node]

    def _give_back(self, made, nodes):
        """Its jobs are deleted or moved, or they would wait for ever."""
        user, name = self._reservation["users"], self._reservation["name"]
        if nodes and nodes == self._reserved_nodes():
            held = Span(made, time.time())
            self._reservations.append(
                Reservation(user, self._reservation["project"], len(nodes), held)
            )
        release = "scheduler", "del_reservations", [{"name": name}]
        if self._calls.attempt(user, *release) is None:  # Only an admin can while its jobs run.
            self._calls.call(None, *release)
        self._reservation = None
        for one in list(self._live.values()):
            if one.request_at()["queue"] == f"R.{name}" and self._random.random() < 0.5:
                self._change(self._plans.move, one)
            if one.request_at()["queue"] == f"R.{name}":
                self._delete(one)
