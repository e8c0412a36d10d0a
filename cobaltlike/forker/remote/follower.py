"""Starts a script on its node, and follows it to its end.

It runs in the shepherd's child as the job's user, and may be killed at any moment. It records each
step in the spool before it acts, and every command to the node can be repeated.
"""

import math
import os
import re
import select
import signal
import time
from binascii import a2b_base64
from collections.abc import Set
from contextlib import closing, suppress

from cobaltlike.forker import as_user
from cobaltlike.forker.as_user import CannotStart
from cobaltlike.forker.remote import outcomes
from cobaltlike.forker.remote.connection import CHUNK, Broken, Connection
from cobaltlike.forker.remote.first_login import FirstLogin
from cobaltlike.forker.remote.node import Node
from cobaltlike.forker.remote.orders import Orders
from cobaltlike.forker.remote.output import Copied, Output
from cobaltlike.forker.remote.progress import Outcome, Progress
from cobaltlike.forker.task import FAILED, LAST_RESORT_S, ForkerTask, describe_end
from cobaltlike.host.remote_run import RemoteRun
from cobaltlike.parsing.text import printable, shortened

#: After SIGKILL, the follower tries for this long to see the script's end.
KILL_PATIENCE_S = 20

_BEHIND_AFTER_S = 2
_LONGEST_PAUSE_S = 5
_NOTE_LENGTH = 450
#: A job is better off in the queue if an interrupted launch has taken more of its walltime.
_LOST_SHARE = 0.1
#: A script whose supervisor has gone is awaited for so many times the wait for a reboot.
_DOUBTS = 3
#: How long a process that cannot be killed may keep a script's output open without writing.
_OPEN_OUTPUT_S = 30
_UNREACHABLE = re.compile(
    "connect to host|resolve hostname|Connection [crt]|banner exchange|not responding|Broken pipe"
)
_REFUSED = re.compile("Permission denied|Host key verification")
_KILLED = 128 + signal.SIGKILL


class NodeLost(Exception):
    """The node could not be reached for too long."""


class _OutOfPatience(Exception):
    """The time for the last steps on the node has passed."""


class Follower:
    """Runs until the record has an outcome. Raises CannotStart or NodeLost if it will have none."""

    def __init__(
        self,
        task: ForkerTask,
        remote: RemoteRun,
        progress: Progress,
        orders: Orders,
        is_resumed: bool,
    ) -> None:
        self._task = task
        self._remote = remote
        self._progress = progress
        self._state = progress.state
        self._orders = orders
        self._name = task.nodes[0]
        self._was_reached = self._was_interrupted = is_resumed
        self._cut_off_since: float | None = None
        self._last_words = ""
        self._last_facts: Set[str] = frozenset()
        self._allowed_s: float | None = None  # The walltime that the node has been told.
        self._gives_up_at: float | None = None
        self._connection: Connection | None = None
        self._out, self._err = (
            Output(name, path, None if is_resumed else as_user.appender(path), progress, self._note)
            for name, path in (("out", task.stdout), ("err", task.stderr))
        )

    def run(self, client: list[str], env: dict[str, str]) -> None:
        argv = [*client, "-oLogLevel=INFO", "--", self._remote["address"]]
        first_login = FirstLogin(argv, env)
        pause_s = 0.1
        with suppress(_OutOfPatience):
            while True:
                self._check_patience()
                is_last_try = self._gives_up_at is not None
                with closing(Connection(argv, env, self._check_patience)) as self._connection:
                    try:
                        node = Node(self._connection, self._task, self._remote, self._state)
                        first_login.is_refused = False
                        self._visit(node)
                        return
                    except Broken as broken:
                        self._note_break(str(broken), self._connection.silent_since)
                        self._judge_first_login(first_login, str(broken))
                if is_last_try:
                    break
                self._orders.wait(max(pause_s, first_login.shortest_pause_s))
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        if not self._state.outcome:
            self._finish(self._unseen_end())

    def _check_patience(self) -> None:
        self._orders.wait(0)
        now = time.monotonic()
        if self._orders.is_killed or self._state.outcome:
            self._gives_up_at = self._gives_up_at or now + KILL_PATIENCE_S
            if now > self._gives_up_at:
                raise _OutOfPatience
        since = self._cut_off_since or (self._connection.silent_since if self._connection else now)
        if now - since > _BEHIND_AFTER_S:
            self._progress.set_behind(True)
        lost_after_s = self._remote["lost_after_s"]
        if lost_after_s is not None and now - since > lost_after_s and not self._gives_up_at:
            words = self._last_words and f": {self._last_words}"
            raise NodeLost(f"lost {self._name}: no answer for {lost_after_s:g} s{words}")

    def _note_break(self, words: str, silent_since: float) -> None:
        """An ssh that ends without a word was killed, which says nothing about the node."""
        self._progress.set_behind(True)
        self._was_interrupted = self._was_reached
        self._cut_off_since = self._cut_off_since or silent_since
        self._last_words = words or self._last_words
        if self._was_reached and _REFUSED.search(words):
            self._note("refused", f"{self._name} refuses the head, which keeps trying: {words}")

    def _judge_first_login(self, login: FirstLogin, words: str) -> None:
        if self._was_reached or not words:
            return
        if login.may_pass(words):
            if login.is_refused:  # So the node is not lost.
                self._cut_off_since = time.monotonic()
        elif _UNREACHABLE.search(words) and not login.is_refused:
            raise NodeLost(f"cannot reach {self._name}: {words}")
        else:  # The node refused this user, or ssh our settings. Another node would do no better.
            raise CannotStart(f"cannot log in to {self._name}: {words}", FAILED)

    def _unseen_end(self) -> Outcome:
        """For a script that was to be killed, on a node that has not been followed to the end."""
        if self._state.boot is None:
            return Outcome(*describe_end(-signal.SIGKILL))
        own = outcomes.of_script(self._last_facts, self._name)
        if own and "over" in self._last_facts:
            reason = f"{own.reason}, but not all of its output was copied from {self._name}"
            return Outcome(own.status or FAILED, reason, own.cause or "system", own.may_linger)
        words = self._last_words or "no answer"
        return Outcome(
            _KILLED, f"the script was not seen to end on {self._name}: {words}", None, True
        )

    def _visit(self, node: Node) -> None:
        """Do all that is left to do, unless the connection breaks first."""
        self._was_reached, self._cut_off_since, self._last_words = True, None, ""
        while not self._state.outcome:
            if self._state.boot is None:
                self._prepare(node)
            else:
                self._follow(node)
        node.remove()

    def _prepare(self, node: Node) -> None:
        if self._orders.is_killed:
            self._finish(self._unseen_end())
            return
        if not self._task.relay:
            raise CannotStart("the pool's launcher was changed while the script was being started")
        answer = node.prepare(self._out.is_same_file(self._err))
        if answer != "started":
            try:
                self._upload_files(node, answer == "lacks")
            except CannotStart:
                with suppress(Broken):
                    node.remove()
                raise
            node.choose_program()
        self._state.boot = node.boot
        self._progress.save()

    def _upload_files(self, node: Node, lacks_program: bool) -> None:
        program = self._remote["program"]
        if self._task.contents is not None:
            node.upload("submitted", a2b_base64(self._task.contents))
        elif lacks_program:
            if not os.path.exists(program):
                problem = f"neither {self._name} nor the head node has it"
                raise CannotStart(f"cannot run {program}: {problem}", 127)
            if not os.path.isfile(program) or not os.access(program, os.R_OK | os.X_OK):
                raise CannotStart(f"cannot run {program}: Permission denied")
            self._upload(node, "shipped", program)
        if self._task.stdin:
            self._upload(node, "stdin", self._task.stdin)

    def _upload(self, node: Node, name: str, path: str) -> None:
        """It may be a pipe. A script that is being ended does not need the rest."""
        with as_user.explained(f"open {path}"):
            source = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            node.upload(name, b"")
            while not self._orders.is_ending:
                self._orders.wait(0)
                if select.select([source], [], [], 0.2)[0]:
                    with as_user.explained(f"read {path}"):
                        data = os.read(source, CHUNK)
                    if not data:
                        return
                    node.upload(name, data)
                elif self._orders.left_s < 0:
                    raise CannotStart(f"the walltime ran out before {path} had ended")
        finally:
            os.close(source)

    def _follow(self, node: Node) -> None:
        """Until the script has an outcome, or is to be started again after a reboot."""
        is_same_boot = node.boot == self._state.boot
        self._allowed_s = None
        began = changed = time.monotonic()
        while True:
            view = node.look(self._out.position.segment, self._err.position.segment)
            facts = view.facts
            if is_same_boot and self._state.has_started and "started" not in facts:
                facts |= {"gone"}  # Somebody is removing the folder.
            if is_same_boot and "gone" not in facts:
                self._state.has_started |= "started" in facts
                if "forbidden" in facts or (self._is_too_late_to_start() and node.forbid_start()):
                    self._finish(outcomes.TOO_LATE_TO_START)
                    return
                self._pass_on_orders(node)
                if not self._state.has_started:
                    node.start()
                    self._state.has_started = True
                    continue
            is_running = is_same_boot and "supervised" in facts and "ended" not in facts
            self._progress.set_behind(not is_running)
            self._note_facts(node, facts)
            copied = {self._out.copy(node, view), self._err.copy(node, view)}
            now = time.monotonic()
            if copied != {Copied.ALL} or facts != self._last_facts:
                changed = now
            self._last_facts = facts
            if copied == {Copied.ALL}:
                if not is_same_boot:
                    self._after_reboot(facts)
                    return
                if outcome := self._outcome(node, facts, now - changed):
                    self._finish(outcome)
                    return
            elif self._gives_up_at and now > self._gives_up_at - KILL_PATIENCE_S / 2:
                self._finish(self._unseen_end()._replace(may_linger=not node.stop()))
                return
            elif Copied.SOME in copied and (not is_running or self._has_backlog(view.sizes)):
                continue
            self._orders.wait(_pause_s(now - began, now - changed))

    def _is_too_late_to_start(self) -> bool:
        """Whether the site's trouble has cost much of the walltime, and the script has not run."""
        is_first_start = not (self._state.has_started or self._state.reboots)
        lost_s = self._orders.walltime_s - self._orders.left_s
        is_much = lost_s > _LOST_SHARE * self._orders.walltime_s
        return is_first_start and self._was_interrupted and is_much

    def _pass_on_orders(self, node: Node) -> None:
        orders = self._orders
        if self._allowed_s != orders.walltime_s:
            self._allowed_s = orders.walltime_s
            node.allow(orders.left_s + LAST_RESORT_S)
            is_first = not self._state.has_started and self._allowed_s == self._task.walltime_s
            if not is_first and self._allowed_s != self._state.extended_to_s:
                self._state.extended_to_s = self._allowed_s
                self._progress.save()
        while orders.signals:
            node.signal(*orders.signals[0])
            orders.signals.popleft()

    def _has_backlog(self, sizes: dict[str, int]) -> bool:
        return any(
            sizes.get(f"{name}.{at.segment}", 0) > at.offset or f"{name}.{at.segment + 1}" in sizes
            for name, at in self._state.positions.items()
        )

    def _outcome(self, node: Node, facts: Set[str], quiet_s: float) -> Outcome | None:
        """For a node that has not rebooted, and whose stored output has all been copied."""
        own = outcomes.of_script(facts, self._name)
        if own and facts >= {"over", "closed"}:
            return own
        if "gone" in facts:
            reason = f"{node.folder} was removed from {self._name} while the script ran"
            return Outcome(FAILED, reason, "system", not node.stop())
        if "supervised" in facts and "over" not in facts:
            return None
        if self._orders.is_killed:
            patience_s: float = _BEHIND_AFTER_S
        elif "supervised" in facts:
            patience_s = _OPEN_OUTPUT_S
        else:  # The node may be going down.
            patience_s = math.inf if "down" in facts else _DOUBTS * self._remote["reboot_wait_s"]
        if quiet_s < patience_s:
            return None
        may_linger = not node.stop() or "over" in facts
        reason = f"the shell that supervised the script on {self._name} was killed"
        return (own or Outcome(FAILED, reason, "system"))._replace(may_linger=may_linger)

    def _after_reboot(self, facts: Set[str]) -> None:
        state, name = self._state, self._name
        outcome = outcomes.after_reboot(facts, name, self._task.restarts, self._orders.is_ending)
        if not outcome and self._orders.left_s <= 0:
            outcome = outcomes.out_of_time(name)
        if not outcome and state.reboots >= outcomes.MAX_REBOOTS:
            outcome = outcomes.too_many_reboots(name)
        if "gone" in facts:
            news = f"{self._remote['scratch']} on {name} did not survive the reboot"
            self._note("gone", f"{news}, so the script's last output may be missing")
        if outcome:
            self._finish(outcome)
            return
        state.boot, state.has_started, state.positions = None, False, {}
        state.reboots += 1
        news = f"{name} rebooted; starting the script again with COBALT_REBOOTS={state.reboots}"
        self._note(f"reboot {state.reboots}", news)

    def _note_facts(self, node: Node, facts: Set[str]) -> None:
        if "moved" in facts:
            folder, home = shortened(self._remote["folder"] or "", 150), shortened(node.home, 100)
            news = f"{self._name} has no folder {folder}, so the script runs in {home}"
            self._note("moved", f"{news}; qsub --put copies files to the node")
        if "lost" in facts:
            news = f"{self._remote['scratch']} on {self._name} was full"
            self._note("lost", f"{news}, so some of the script's output is lost")

    def _note(self, key: str, text: str) -> None:
        """Save the state with a note for the report, and add that to the job's log."""
        if key not in self._state.notes:
            self._state.notes[key] = text = shortened(printable(text), _NOTE_LENGTH)
            self._progress.save()
            as_user.log(self._task, text)

    def _finish(self, outcome: Outcome) -> None:
        self._state.outcome = outcome._replace(reason=shortened(printable(outcome.reason), 600))
        self._progress.save()


def _pause_s(followed_s: float, quiet_s: float) -> float:
    """A new script is looked at often, one that writes five times a second, and others once."""
    return min(max(0.01, min(followed_s / 10, 0.2), quiet_s / 10), 1)
