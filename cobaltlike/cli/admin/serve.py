"""Run one daemon in the foreground, logging to standard error. They may start in any order.

On SIGHUP, a daemon checks its settings, and starts afresh if they are good. Jobs go on.

examples:
  cobaltlike serve system --config /etc/cobaltlike/cobaltlike.yaml
  cobaltlike serve system --reload
"""

import gc
import os
import sys
from argparse import SUPPRESS
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from cobaltlike.admin.reload import check, forker_account, reload
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.config_option import add_config
from cobaltlike.config.network import DAEMONS, DASHBOARD
from cobaltlike.config.settings import Settings, load_settings
from cobaltlike.host.systemd import defer_reloads
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument(
        "daemon", choices=[*DAEMONS, IMAGE_STORE, CONSOLE, "forker", DASHBOARD], help="the daemon"
    )
    add_config(parser)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--check", action="store_true", help="only check the daemon's settings")
    instead.add_argument(
        "--reload", action="store_true", help="have the running daemon reload, and wait for it"
    )
    parser.add_argument("--replacing", type=int, help=SUPPRESS)
    options = parser.parse_args(arguments)
    name = options.daemon
    file = options.config
    settings = load_settings(file)
    if options.check:
        check(name, settings, file, options.replacing)
        print(f"{file} is good for {name}")
    elif options.reload:
        reload(name, settings.run_dir)
    else:
        defer_reloads()
        if name == "forker":
            _become_forker(settings, file)
        gc.disable()  # Until its reactor runs: nearly all that a daemon makes before then stays.
        package = "locator" if name == LOCATOR else name.replace("-", "_")
        import_module(f"cobaltlike.{package}.serve").serve(settings)
    return 0


def _become_forker(settings: Settings, file: Path) -> NoReturn:
    """Start afresh, so that what stays root has loaded the standard library alone."""
    account = forker_account(settings, file)
    root = "allow-root" if settings.forker.allow_root else "refuse-root"
    limits = settings.forker.script_memory or "infinity", settings.forker.script_tasks or "infinity"
    folders = settings.run_dir, settings.state_dir
    arguments = map(str, (*folders, account, root, f"--config={file}", *limits))
    os.execv(sys.executable, [sys.executable, "-P", "-m", "cobaltlike.forker", *arguments])
