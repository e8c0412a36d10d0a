"""Stand-ins that run on a fake clock."""

import os
from bisect import insort
from operator import attrgetter

import msgspec
from twisted.internet.base import DelayedCall
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.python.failure import Failure

from cobaltlike.drivers.commands import Finished
from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.faults import Unavailable
from cobaltlike.timing.waiting import sleep

BUILD_S = 100
BOOT_S = 20
_WHEN = attrgetter("time")


class _Timer(DelayedCall):
    def reset(self, seconds):
        self.time = self.seconds() + seconds
        self.resetter(self)


class FakeClock(Clock):
    """Keeps its timers in order. Twisted's sorts them at each step, for half of a test's time."""

    _ahead_s = 100_000_000  # So that taking one clock for the other shows.

    def monotonic(self):
        return self.rightNow - self._ahead_s

    def callLater(self, delay, call, *arguments, **keywords):
        hooks = self.calls.remove, self._move, self.seconds
        timer = _Timer(self.rightNow + delay, call, arguments, keywords, *hooks)
        insort(self.calls, timer, key=_WHEN)
        return timer

    def _move(self, timer):
        self.calls.sort(key=_WHEN)

    def _sortCalls(self):
        pass

    def jump(self, seconds):
        """Set the wall clock. Timers take no notice."""
        self.rightNow += seconds
        self._ahead_s += seconds
        for call in self.calls:
            call.time += seconds


def finish(clock, work, within_s=0):
    """The result of a coroutine, for which the clock may move on so far."""
    outcomes = []
    Deferred.fromCoroutine(work).addBoth(outcomes.append)
    run_clock(clock, within_s, until=lambda: outcomes)
    assert outcomes, "it has not finished"
    if isinstance(outcomes[0], Failure):
        outcomes[0].raiseException()
    return outcomes[0]


def run_clock(clock, seconds, until=lambda: False):
    """Unlike Clock.advance, this lets each timer see its own time."""
    end = clock.seconds() + seconds
    clock.advance(0)
    while not until() and clock.seconds() < end:
        due = min(end, clock.calls[0].time) if clock.calls else end
        clock.rightNow = max(due, clock.seconds())
        clock.advance(0)


def one_timer(clock):
    """Fire the next timer alone. Returns whether it was due at once, as the steps of a job are."""
    call = clock.calls.pop(0)
    was_due = call.getTime() <= clock.seconds()
    clock.rightNow, call.called = max(call.getTime(), clock.seconds()), 1
    call.func(*call.args, **call.kw)
    return was_due


class InlineWorker:
    async def run(self, work):
        return work()


class FakeRack:
    """A power driver and a probe. Its nodes follow their real links."""

    batch_size = 8
    device_per_outlet = False

    def __init__(self, clock, links, call_back):
        self.clock = clock
        self.links = links
        self.call_back = call_back
        self.run_agent = None  # Returns something to cancel when the power goes.
        self.macs = {}
        self.faults = {}
        self.only_with = {}  # The one image with which a node's fault shows.
        self.broken = {"broken"}
        self.build_answers = False
        self.command_lines = []
        self.on = {}
        self.up = set()
        self.log = []
        self.cut_off = set()  # What the head cannot reach: "power", and nodes by name.

    def outlet(self, text):
        return text

    async def switch(self, outlets, on):
        await self.read(outlets)
        for name in outlets:
            if self.faults.get(name) == "refuses":
                raise PowerError("refused")
        for name in outlets:
            if on != (name in self.on) and self.faults.get(name) != "power-ignored":
                self.log.append((name, "on" if on else "off"))
                self._boot(name) if on else self._cut(name)

    async def read(self, outlets):
        if "power" in self.cut_off:
            raise Unreachable("no answer")
        return {name: name in self.on for name in outlets}

    async def answers(self, address, image):
        return address in self.up and address not in self.cut_off

    def story(self, name):
        return [event for node, event in self.log if node == name]

    def link(self, name):
        return os.readlink(path) if (path := self._file(name)).is_symlink() else "generated"

    def _file(self, name):
        return self.links / f"01-{self.macs[name].replace(':', '-')}"

    def _cut(self, name):
        self.up.discard(name)
        if (timer := self.on.pop(name)) and timer.active():
            timer.cancel()

    def _boot(self, name):
        self.on[name] = None
        self.up.discard(name)
        if (fault := self.faults.get(name)) == "dead":
            return
        self.log.append((name, entry := self.link(name)))
        if not self._file(name).exists():
            return
        if entry == "agent":
            self.on[name] = self.run_agent(name)
            return
        self.command_lines.append(
            line := self._file(name).read_text().splitlines()[2].split(None, 1)[1]
        )
        stage, _, image = entry.partition("-")
        if self.only_with.get(name, image) != image:
            fault = None
        if stage != "build":
            if fault != "no-boot" and "hang" not in line:
                self.on[name] = self.clock.callLater(BOOT_S, self.up.add, name)
        elif image not in self.broken and fault != "no-callback":
            self.on[name] = self.clock.callLater(BUILD_S, self._built, name)
            self.up |= {name} if self.build_answers else set()

    def _built(self, name):
        def again(failure):
            self.on[name] = self.clock.callLater(1, self._built, name)

        def reboot(answer):
            if name in self.on and self.faults.get(name) != "no-reboot":
                self.on[name] = self.clock.callLater(5 * self.build_answers, self._boot, name)

        Deferred.fromCoroutine(self.call_back(name)).addCallbacks(reboot, again)


class FakeScripts:
    """Site programs that take 5 seconds, and fail where `fails(argv, env)` says so."""

    def __init__(self, clock):
        self.clock = clock
        self.calls = []
        self.fails = lambda argv, env: False

    async def run(self, argv, timeout_s, env):
        self.calls.append((list(argv), env))
        await sleep(self.clock, 5)
        return Finished(1, "", "no good\n") if self.fails(argv, env) else Finished(0, "", "")


class FakeConsole:
    """The console daemon, as the system daemon calls it."""

    def __init__(self):
        self.lines = {}
        self.kept = []

    async def call(self, method, node, jobid, reason, timeout_s):
        if not self.lines:
            raise Unavailable("console is not running")
        self.kept.append((node, jobid, reason))
        return self.lines.get(node, [])


class FakeForker:
    """Runs `sleep SECONDS [STATUS]`. A script called `stubborn` survives SIGTERM."""

    def __init__(self, clock):
        self.clock = clock
        self.down = False
        self.lose_launches = False
        self.started = []
        self.signals = []
        self.notes = []
        self.extensions = []
        self.reports = {}
        self._tasks = {}
        self._began = {}
        self._signalled = set()
        self._news = None
        self.copies = []  # How each copy of a job's files ends, in turn. By default it works.
        self.copy_s = 3

    def lose_shepherds(self):
        """As when the head restarts."""
        for name, report in self.reports.items():
            if report["status"] is None and self._tasks[name].resumable:
                report["is_interrupted"] = True
            elif report["status"] is None:
                reason = "the head node was restarted while the script ran"
                report.update(status=255, cause="head", reason=reason, ended=self.clock.seconds())

    async def stay_connected(self, news):
        self._news = news
        await Deferred()

    async def ask(self, operation, *arguments):
        if self.down:
            raise Unavailable("forker is not running")
        return msgspec.to_builtins(getattr(self, f"_{operation}")(*arguments))

    def _start(self, task):
        if self.reports.get(task.name, {}).pop("is_interrupted", False):
            self.started.append(task)
        elif task.name not in self.reports:
            self.started.append(task)
            self._tasks[task.name] = task
            self.reports[task.name] = {"started": self.clock.seconds(), "status": None}
            self._began[task.name] = self.clock.monotonic()
            if task.name.count("-") > 1:
                self.clock.callLater(self.copy_s, self._copied, self.reports[task.name], task.name)
                return self._report(task.name)
            seconds, status = [*map(int, task.argv[1:3]), 0, 0][:2]
            if self.lose_launches:
                self.reports[task.name]["cause"] = "node"
                self.clock.callLater(0, self._end, task.name, 255, "connection closed")
            self.clock.callLater(seconds, self._end, task.name, status)
        return self._report(task.name)

    def _copied(self, report, name):
        if report["status"] is None:
            report.update(self.copies.pop(0) if self.copies else {"status": 0})
            self._news(name)

    def _end(self, name, status, why=""):
        if (report := self._report(name)) and report["status"] is None:
            reason = f"{why}; ended" if why else "ended"
            report.update(status=status, ended=self.clock.seconds(), reason=reason)
            report["is_unsignalled"] = name not in self._signalled
            if not self.down:
                self._news(name)

    def _report(self, name):
        if (report := self.reports.get(name)) and report["status"] is None and name in self._began:
            report["ran_s"] = self.clock.monotonic() - self._began[name]
        return report

    def _signal(self, name, number, why):
        self.signals.append(int(number))
        self._signalled |= {name} if number in (9, 15) else set()
        if name in self._tasks and (number == 9 or self._tasks[name].argv[0] != "stubborn"):
            self.clock.callLater(0, self._end, name, 128 + number, why)

    def _extend(self, name, walltime_s):
        self.extensions.append(walltime_s)

    def _note(self, task, text):
        self.notes.append(text)

    def _forget(self, name):
        self.reports.pop(name, None)

    def _names(self):
        return list(self.reports)
