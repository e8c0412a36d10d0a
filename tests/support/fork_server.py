"""Starts labs by forking a process that has imported the daemons already.

Imports are four fifths of the processor time that a short-lived lab takes. Each daemon is still a
process of its own, which a test can kill. One that reloads is executed afresh, as is the forker.
"""

import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

_DAEMONS = (
    "system",
    "queue_manager",
    "scheduler",
    "locator",
    "image_store",
    "console",
    "dashboard",
)
_OTHERS = ("cli.main", "cli.admin.serve", "cli.lab.lab", "lab.supervisor", "lab.rack")
_DRIVERS = ("boot.pxelinux", "launch.local", "power.snmp", "probe.tcp")
_MESSAGE_BYTES = 1 << 17


class ForkServer:
    """The tests' end. The server starts at the first call, and ends with this process."""

    def __init__(self):
        self._identity = _identity(os.environ)
        self._socket = None

    def suits(self, env):
        """Some variables, such as PYTHONPATH and LD_PRELOAD, count only when a program starts."""
        return _identity(env) == _identity(os.environ) == self._identity

    def start(self, arguments, env):
        """Runs `cobaltlike ARGUMENTS`, with a pipe for its output."""
        output, theirs = os.pipe()
        pid = self.ask([list(map(str, arguments)), env, os.getcwd()], theirs, 2)
        os.close(theirs)
        return ForkedLab(self, pid, output)

    def ask(self, question, *descriptors):
        if self._socket is None:
            self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._server = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
        socket.send_fds(self._socket, [json.dumps(question).encode()], descriptors)
        return json.loads(self._socket.recv(_MESSAGE_BYTES))


class ForkedLab:
    """As much of a Popen as the tests use."""

    def __init__(self, server, pid, output):
        self._server, self.pid, self.stdout = server, pid, os.fdopen(output)
        self.returncode = None

    def poll(self):
        self.returncode = self._server.ask(self.pid)
        return self.returncode

    def communicate(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            assert time.monotonic() < deadline, "the lab does not end"
            time.sleep(0.01)
        with self.stdout:
            return self.stdout.read(), None


def _identity(env):
    read_later = ("COBALTLIKE_SERVER", "PYTEST_CURRENT_TEST")
    return os.geteuid(), {name: value for name, value in env.items() if name not in read_later}


def _fork(command, preexec_fn=lambda: None, env=None, **options):
    """Popen for `python -P -m MODULE ...`, whose child runs the module where it would execute."""

    def become():
        preexec_fn()
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # Popen takes this for the exec.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.environ.update(env or {})
        sys.orig_argv, sys.argv = command, command[3:]
        status = _run(command[3])
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)

    return subprocess.Popen(command, preexec_fn=become, restore_signals=False, **options)


def _run(module):
    if module != "cobaltlike":
        del sys.modules[module]
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as end:
        if not isinstance(end.code, str):
            return end.code or 0
        print(end.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    else:
        return 0
    return 1


def _serve(tests):
    gc.disable()
    drivers = (f"drivers.{name}" for name in _DRIVERS)
    for name in (*(f"{name}.serve" for name in _DAEMONS), *_OTHERS, *drivers):
        import_module(f"cobaltlike.{name}")
    gc.freeze()
    gc.enable()
    forking = SimpleNamespace(**vars(subprocess) | {"Popen": _fork})
    import_module("cobaltlike.lab.processes").subprocess = forking
    labs = {}
    while (message := socket.recv_fds(tests, _MESSAGE_BYTES, 2))[0]:
        match json.loads(message[0]), message[1]:
            case [arguments, env, cwd], [output, errors]:
                command = [sys.executable, "-P", "-m", "cobaltlike", *arguments]
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
                lab = _fork(command, env=env, cwd=cwd, **streams)
                os.close(output)
                os.close(errors)
                labs[answer := lab.pid] = lab
            case pid, _:
                answer = labs[pid].poll()
        tests.send(json.dumps(answer).encode())


if __name__ == "__main__":
    _serve(socket.socket(fileno=os.dup(0)))
