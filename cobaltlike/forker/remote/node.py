"""The commands of node.sh. The job controls its node, so no answer is trusted beyond its form."""

import math
import os
import re
import shlex
from binascii import crc32
from pathlib import Path
from typing import NamedTuple

from cobaltlike.forker.as_user import CannotStart
from cobaltlike.forker.remote.connection import CHUNK, Connection
from cobaltlike.forker.remote.progress import State
from cobaltlike.forker.task import ForkerTask
from cobaltlike.host import script_copy
from cobaltlike.host.remote_run import RemoteRun

_FUNCTIONS = script_copy.FUNCTIONS + Path(__file__).with_suffix(".sh").read_text()
_FIRST_MARK = 10**9


class View(NamedTuple):
    """A run's folder at one moment."""

    facts: frozenset[str]  # node.sh lists them.
    sizes: dict[str, int]  # Of the segments that were asked for, and of the next ones.


class Node:
    """A run on its node, for as long as one connection lasts. Each method may raise Broken."""

    def __init__(
        self, connection: Connection, task: ForkerTask, remote: RemoteRun, state: State
    ) -> None:
        self._connection = connection
        self._task = task
        self._remote = remote
        self._state = state
        self._run = task.run or task.name
        self.name = task.nodes[0]
        self.folder = f"{remote['scratch'].rstrip('/')}/cobaltlike.{self._run}"
        opening = f"token={connection.token}\n{self._variables()}{_FUNCTIONS}\nanswer\n"
        connection.exchange(os.fsencode(opening))
        boot, _, self.home = self._ask("greet").decode(errors="replace").partition(" ")
        self.boot = boot[:36]

    def prepare(self, is_merged: bool) -> str:
        """Make the folder. Returns "started" if it is in use, or "lacks" for a missing program."""
        variables = self._variables(is_merged)
        answer = self._ask(f"{variables}prepare").decode(errors="replace")
        if answer != "started":
            self.upload("node.sh", os.fsencode(variables + _FUNCTIONS))
            self.upload("nodes", "".join(f"{node}\n" for node in self._task.nodes).encode())
            self.upload("job", os.fsencode(self._task.relay or ""))
        return answer

    def upload(self, name: str, data: bytes) -> None:
        """Append to a file in the folder."""
        for start in range(0, len(data), CHUNK):
            part = data[start : start + CHUNK]
            self._ask(f"receive {name} {len(part)}")
            self._checked(*self._connection.exchange(part))
        if not data:
            self._ask(f"true >>{name}")

    def choose_program(self) -> None:
        self._ask("choose_program")

    def allow(self, seconds: float) -> None:
        """Have the node end the script after this time."""
        self._ask(f"allow {math.ceil(seconds)}")

    def start(self) -> None:
        """Start the script, unless that has been done."""
        self._ask("start")

    def forbid_start(self) -> bool:
        """Whether the script will never start, not even by a command that is still on its way."""
        return self._ask("forbid_start") == b"done"

    def signal(self, key: str, number: int) -> None:
        """Signal the job's processes, unless that has been done under this key."""
        self._ask(f"signal {key} {number}")

    def look(self, out: int, err: int) -> View:
        """With the segments that are being copied. The node removes those before them."""
        text = self._ask(f"look {out} {err}")[:4096].decode(errors="replace")
        sizes = re.findall(r"(\S+)=([0-9]{1,18})\b", text)
        facts = frozenset(word.removeprefix("is.") for word in text.split() if "=" not in word)
        return View(facts, {name: int(size) for name, size in sizes})

    def read(self, segment: str, offset: int, count: int) -> bytes:
        return self._ask(f"send {segment} {offset} {min(count, CHUNK)}")[:count]

    def stop(self) -> bool:
        """Kill the supervisor and the job's processes. Returns whether all are gone."""
        return not self._ask("stop")

    def remove(self) -> None:
        self._ask("remove")

    def _variables(self, is_merged: bool = False) -> str:
        task = self._task
        values = {
            "dir": self.folder,
            "mark": _FIRST_MARK + crc32(self._run.encode()) % _FIRST_MARK,
            "reboots": self._state.reboots,
            "program": self._remote["program"],
            "tag": task.tag or "",
            "grace": math.ceil(task.grace_s),
            "reboot_wait": math.ceil(self._remote["reboot_wait_s"]) if task.restarts else 0,
            "merged": "1" if is_merged else "",
            "stays_home": "1" if "moved" in self._state.notes else "",
        }
        return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())

    def _ask(self, command: str) -> bytes:
        return self._checked(*self._connection.ask(command))

    def _checked(self, answer: bytes, is_good: bool) -> bytes:
        if not is_good:
            raise CannotStart(f"on {self.name}: {answer[-500:].decode(errors='replace')}")
        return answer
