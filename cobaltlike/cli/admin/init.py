"""Put the daemons on a network: make the settings, the certificates and the daemons' tokens.

Settings that exist are kept, and get a 'network' section. Without --host, the daemons listen on
loopback alone. Run it again after a host has changed, or to renew the certificates.

examples:
  cobaltlike init --host head.example.org
  cobaltlike init --host head.example.org --host system=boot.example.org
  cobaltlike init ~/site --port 9256
"""

import os
from pathlib import Path

from cobaltlike.admin.doctor import shell
from cobaltlike.admin.network_setup import ALL, initialise
from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.config.network import DAEMONS, DASHBOARD, Network
from cobaltlike.config.settings import DEFAULT_FILE
from cobaltlike.parsing.addresses import parse_host
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument(
        "folder", metavar="DIR", type=Path, nargs="?", default=DEFAULT_FILE.parent,
        help="where the settings are (%(default)s)",
    )  # fmt: skip
    parser.add_argument(
        "--host", metavar="[DAEMON=]HOST", type=checked(_placement), action="append", default=[],
        help="the name by which others reach the daemons, or one of them",
    )  # fmt: skip
    parser.add_argument("--port", metavar="N", type=checked(count), help="the first of four (8256)")
    options = parser.parse_args(arguments)
    os.umask(0o022)
    file = options.folder.absolute() / DEFAULT_FILE.name
    network, written = initialise(file, dict(options.host), options.port)
    for path in written:
        print(f"{path}: written")
    print(_next_steps(file, network) if written else f"{network.folder}: nothing to change")
    return 0


def _placement(text: str) -> tuple[str, str]:
    daemon, _, host = text.rpartition("=")
    if daemon not in (ALL, *DAEMONS):
        raise ValueError(f"no daemon {quoted(daemon)}{suggestion(daemon, DAEMONS)}")
    host = parse_host(host)
    if host in ("0.0.0.0", "::"):
        raise ValueError(f"nobody can call {host}; give the host's name or address")
    return daemon, host


def _next_steps(file: Path, network: Network) -> str:
    files = network.files
    by_host = dict[str, list[str]]()
    for name in DAEMONS:
        by_host.setdefault(network.endpoint(name).host, []).append(name)
    lines = []
    for host, names in by_host.items():
        lines += ["", f"On {host}:"]
        if len(by_host) > 1:
            own = [path.name for name in names for path in (files.key(name), files.token(name))]
            needed = " ".join([files.authority.name, files.digests.name, *own])
            lines += [f"  # have the same {file.name}, and in {files.folder.name}/: {needed}"]
        if "system" in names:
            names += ["forker", IMAGE_STORE, CONSOLE]
        if file == DEFAULT_FILE:
            if LOCATOR in names:
                names.append(DASHBOARD)
            lines += ["  systemd-tmpfiles --create cobaltlike.conf"]
            lines += [f"  systemctl restart {' '.join(f'cobaltlike-{name}' for name in names)}"]
        else:
            lines += [f"  cobaltlike serve {name} --config {shell(file)} &" for name in names]
    locator = network.endpoint(LOCATOR)
    lines += ["", f"Each user, once, on {locator.host}:"]
    lines += ["  cobaltlike token new --save", "and then on any host that shares their home:"]
    return "\n".join([*lines, f"  export COBALTLIKE_SERVER={shell(locator.url)}"])
