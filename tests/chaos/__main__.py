"""Runs jobs while injecting faults, then checks the rules. Exits with 1 on a violation."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from chaos.campaign import Campaign
from chaos.injector import CARDS, KINDS
from chaos.plants import BUGS
from chaos.testbed import NODES

_APART = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
# A shell that waits reaps orphans, as the first process must.
_FIRST = ["sh", "-c", 'ip link set lo up && "$@"; exit', "sh"]


def main():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=_positive, default=600, help="at least so many")
    parser.add_argument("--faults", type=int, default=2500, help="at least so many that count")
    parser.add_argument("--nodes", type=_positive, default=NODES)
    parser.add_argument("--apart", action="store_true", help="the scheduler calls over TLS")
    kinds = [*KINDS, *sorted(set(map(":".join, CARDS)))]
    parser.add_argument("--only", nargs="+", choices=kinds, metavar="KIND", help="kill, disk, ...")
    parser.add_argument("--plant", choices=BUGS, help="a bug for the checker to find")
    parser.add_argument("--keep", action="store_true", help="keep the folder, even if all is well")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        report = Campaign(options.inside, options).run()
        print(json.dumps({"seed": options.seed, **report}, indent=1))
        return bool(report["violations"])
    if os.geteuid() != 0 or not os.path.exists("/usr/sbin/sshd"):
        parser.error("this needs root, for its namespaces, and Debian's package openssh-server")
    folder = tempfile.mkdtemp(prefix="chaos-", dir="/tmp")  # Sockets need short paths.
    again = [sys.executable, "-m", "chaos", *sys.argv[1:], "--inside", folder]
    status = subprocess.run(["setpriv", "--pdeathsig=KILL", *_APART, *_FIRST, *again]).returncode
    if options.keep or (status and not options.plant):
        print(f"the logs and the evidence are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return status


def _positive(text):
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("this must be 1 or more")
    return number


sys.exit(main())
