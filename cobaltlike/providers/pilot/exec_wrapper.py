"""usage: python -m cobaltlike.providers.pilot.exec_wrapper SESSION

Has a pilot run a job's script as a task, and behaves as if it were that script. The forker says
which on descriptor 3.
"""

import json
import os
import select
import shutil
import signal
import stat
import sys
import time
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import Any

from cobaltlike.parsing.text import printable
from cobaltlike.providers.pilot import scripts
from cobaltlike.providers.pilot.protocol import JsonSocket, address

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_JOB = 3
_TICK_S = 0.1
_LOST = 255
#: If the daemon finds a lost pilot before this has ended, the job ends with the pilot's reason.
_LINGER_S = 60


class ExecWrapper:
    """Has the pilot run a job's script, and passes on its signals, output and exit status."""

    def __init__(self) -> None:
        self._signals: list[int] = []
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: self._signals.append(number))

    def run(self, session: str, job: dict[str, Any]) -> int:
        try:
            peer = JsonSocket.to(address(session), os.geteuid())
            peer.send("run")
            folder = Path(peer.receive())
            _fill(folder, **job)
            peer.send("go")
            ending = self._follow(peer, folder)
        except ConnectionError:
            _say("the pilot is gone")
            return self._linger()
        except OSError as error:
            _say(f"cannot run the script in the pilot: {error}")
            return _LOST
        for problem in ending["problems"]:
            _say(problem)
        if ending["status"] is None:
            return self._linger()
        return int(ending["status"] or bool(ending["problems"]))

    def _follow(self, peer: JsonSocket, folder: Path) -> Any:
        passed_on = 0
        copied = {"stdout": 0, "stderr": 0}
        while True:
            for number in self._signals[passed_on:]:
                with (folder / "signals").open("a") as signals:
                    signals.write(f"{number}\n")
                passed_on += 1
            ended = select.select([peer.connection], [], [], _TICK_S)[0]
            for name, stream in (("stdout", sys.stdout.buffer), ("stderr", sys.stderr.buffer)):
                # Opened anew each time, as NFS shows another host's writes only then.
                with suppress(FileNotFoundError), (folder / name).open("rb") as file:
                    file.seek(copied[name])
                    stream.write(file.read(2**20))
                    if ended:
                        shutil.copyfileobj(file, stream)
                    copied[name] = file.tell()
                stream.flush()
            if ended:
                return peer.receive()

    def _linger(self) -> int:
        deadline = time.monotonic() + _LINGER_S
        while signal.SIGTERM not in self._signals and time.monotonic() < deadline:
            time.sleep(_TICK_S)
        return _LOST


def _fill(folder: Path, argv: list[str], contents: str | None, tag: str | None) -> None:
    umask = os.umask(0o077)
    # Python has added to os.environ.
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    env = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    if nodefile := env.get("COBALT_NODEFILE"):
        env["COBALT_NODEFILE"] = str(shutil.copyfile(nodefile, folder / "nodes"))
    with (folder / "stdin").open("wb") as copy:
        if stat.S_ISREG(os.fstat(0).st_mode):
            shutil.copyfileobj(sys.stdin.buffer, copy)
    for name in ("stdout", "stderr", "signals"):
        (folder / name).touch()
    if contents is not None:
        (folder / "submitted").write_bytes(b64decode(contents))
    script = scripts.job(folder, argv, env, os.getcwd(), umask, tag)
    (folder / "task.sh").write_bytes(os.fsencode(script))


def _say(text: str) -> None:
    print(f"cobaltlike: {printable(text)}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    with open(_JOB, "rb") as stream:
        job = json.load(stream)
    sys.exit(ExecWrapper().run(sys.argv[1], job))
