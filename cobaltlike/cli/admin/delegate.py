"""Run another scheduler, such as Cobalt's bgsched, in place of the built-in one. For admins.

The program is given settings, a certificate and a password in COBALT_CONFIG_FILES. Reservations
and schedctl work as before. The built-in scheduler takes over again when the program ends, or when
this command gets Ctrl-C or SIGTERM.

examples:
  cobaltlike delegate bgsched
  cobaltlike delegate python2 /opt/cobalt/src/components/bgsched.py -d
"""

import argparse
import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from cobaltlike.cli.admin._delegated_calls import DelegatedCalls
from cobaltlike.cli.admin._gateway import Gateway
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.faults import Fault, Unavailable

_RENEW_S = 5
_TICK_S = 0.1
_GRACE_S = 15  # bgsched may take 10 s to notice SIGTERM.
_SITE_CONFIG = "/etc/cobalt.conf"


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__, usage="%(prog)s PROGRAM [ARGUMENT...]")
    help = "the scheduler, which must stay in the foreground"
    parser.add_argument("words", metavar="PROGRAM", nargs=argparse.REMAINDER, help=help)
    words = parser.parse_args(arguments).words
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        parser.error("name the scheduler to run")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    calls = DelegatedCalls()
    if not calls.renew():
        parser.warn("warning: scheduling is stopped, so no job starts before 'schedctl --start'")
    try:
        with (
            tempfile.TemporaryDirectory(prefix="cobaltlike-delegate.") as folder,
            closing(Gateway(calls, Path(folder))) as gateway,
        ):
            return _run(parser, words, gateway.config, calls, stop)
    finally:
        _hand_back(parser, calls)


def _run(
    parser: Parser, words: list[str], config: Path, calls: DelegatedCalls, stop: threading.Event
) -> int:
    """Ours comes last among the files, so that it wins over the site's own."""
    site = os.environ.get("COBALT_CONFIG_FILES") or (os.path.exists(_SITE_CONFIG) and _SITE_CONFIG)
    env = os.environ | {"COBALT_CONFIG_FILES": f"{site}:{config}" if site else str(config)}
    scheduler = subprocess.Popen(words, env=env, stdin=subprocess.DEVNULL)
    try:
        print("the built-in scheduler starts no jobs until this command ends", flush=True)
        renewed = time.monotonic()
        while scheduler.poll() is None and not stop.is_set():
            time.sleep(_TICK_S)
            if time.monotonic() - renewed >= _RENEW_S:
                with suppress(Unavailable):
                    calls.renew()
                renewed = time.monotonic()
        if stop.is_set():
            return 0
        status = scheduler.returncode if scheduler.returncode >= 0 else 128 - scheduler.returncode
        parser.warn(f"{words[0]} has ended with status {status}")
        return status
    finally:
        _hand_back(parser, calls)
        scheduler.terminate()
        with suppress(subprocess.TimeoutExpired):
            scheduler.wait(_GRACE_S)
        scheduler.kill()
        scheduler.wait()


def _hand_back(parser: Parser, calls: DelegatedCalls) -> None:
    try:
        if calls.end():
            print("the built-in scheduler has taken over again", flush=True)
    except Fault as fault:
        parser.warn(f"{fault}; the built-in scheduler takes over once it has run for a minute")
