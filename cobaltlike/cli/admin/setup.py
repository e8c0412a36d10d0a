"""Write out the settings file, the systemd units, and the sysusers and tmpfiles entries.

Nothing is started. A file that you have edited is kept, so run this again after an upgrade.

examples:
  cobaltlike setup
  cobaltlike setup --root ./staging --program /usr/bin/cobaltlike
"""

import os
import sys
import sysconfig
from pathlib import Path

from cobaltlike.admin.install import install
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.faults import Fault

#: The units' sandbox hides these.
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_NEXT_STEPS = """
Next, as root{where}:
  systemd-sysusers cobaltlike.conf
  systemd-tmpfiles --create cobaltlike.conf
  install -d -g cobaltlike -m 775 /tftpboot/pxelinux.cfg
  $EDITOR /etc/cobaltlike/cobaltlike.yaml    # the callback's address, the power controllers
  $EDITOR /etc/cobaltlike/secrets/NAME       # for each credential:NAME in the settings
  systemctl daemon-reload
  systemctl enable --now cobaltlike.target
  {program} doctor

docs/admin.rst leads from here to a first job. For login nodes and Cobalt's own clients, run
'cobaltlike init' too: see docs/network.rst."""


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument(
        "--root", metavar="DIR", type=Path, default=Path("/"), help="write under DIR/etc (/)"
    )
    parser.add_argument(
        "--program", metavar="PATH", type=Path, help="what the units run (this program)"
    )
    options = parser.parse_args(arguments)
    executable = options.program or _this_program()
    os.umask(0o022)
    for path, result in install(options.root, executable):
        is_example = path.parent.name == "providers"
        note = " (an example to copy from; nothing reads it)" if is_example else ""
        print(f"{path}: {result}{note}")
    where = "" if options.root == Path("/") else f", once {options.root / 'etc'} is in /etc"
    print(_NEXT_STEPS.format(where=where, program=executable))
    for path in [executable] if options.program else [executable, Path(sys.executable).resolve()]:
        if any(map(path.is_relative_to, _HIDDEN)):
            parser.warn(f"the units' sandbox hides {path}; install under /opt or /usr")
    return 0


def _this_program() -> Path:
    for path in (Path(sys.argv[0]), Path(sysconfig.get_path("scripts"), "cobaltlike")):
        if path.name == "cobaltlike" and path.is_file():
            return path.resolve()
    raise Fault("cannot tell where the program 'cobaltlike' is installed; name it with --program")
