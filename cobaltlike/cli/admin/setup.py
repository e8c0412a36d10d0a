"""Write out the settings file, the systemd units, and the sysusers and tmpfiles entries.

Nothing is started. A file that you have edited is kept, so run this again after an upgrade.
A new site gets the agent, which erases disks between users. With --netboot, the head also serves
DHCP and TFTP to the nodes, for BIOS and UEFI.

examples:
  cobaltlike setup --netboot eth1
  cobaltlike setup
  cobaltlike setup --root ./staging --program /usr/bin/cobaltlike
"""

import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from cobaltlike.admin import site_setup
from cobaltlike.admin.boot_folders import boot_folders
from cobaltlike.admin.doctor import shell
from cobaltlike.admin.doctor.checks import examine_erase
from cobaltlike.admin.install import install
from cobaltlike.admin.netboot.interfaces import address_on
from cobaltlike.admin.netboot.loaders import require_packages
from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.config.imaging import interface_name
from cobaltlike.config.settings import DEFAULT_FILE, Settings, load_settings
from cobaltlike.faults import Fault

#: The units' sandbox hides these.
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_ACCOUNT_STEPS = """\
  systemd-sysusers cobaltlike.conf
  systemd-tmpfiles --create cobaltlike.conf
  install -d -g cobaltlike -m 775 {folders}
  touch {first}/.keep
"""
_NEXT_STEPS = """
Next, as root{where}:
{account}  $EDITOR /etc/cobaltlike/cobaltlike.yaml    # the power controllers{callback}
  $EDITOR /etc/cobaltlike/secrets/NAME       # for each credential:NAME in the settings
  systemctl daemon-reload
  systemctl enable --now cobaltlike.target
{ramdisk}  {program} doctor
{own_servers}
docs/admin.rst leads from here to a first job. For login nodes and Cobalt's own clients, run
'cobaltlike init --host NAME' too: see docs/network.rst."""
_UPGRADE_STEPS = """
Next, as root{where}:
{ramdisk}  systemd-tmpfiles --create cobaltlike.conf
  systemctl daemon-reload
  systemctl restart cobaltlike.target
  {program} doctor"""
_OWN_SERVERS = """
Your own DHCP and TFTP servers must give each node its address and a loader from {root}:
see docs/boot.rst. 'cobaltlike setup --netboot INTERFACE' does that for you instead.
"""


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument(
        "--root", metavar="DIR", type=Path, default=Path("/"), help="write under DIR/etc (/)"
    )
    parser.add_argument(
        "--program", metavar="PATH", type=Path, help="what the units run (this program)"
    )
    parser.add_argument(
        "--netboot", metavar="INTERFACE", type=checked(interface_name),
        help="serve DHCP and TFTP on the interface of the nodes' network; implies --agent",
    )  # fmt: skip
    parser.add_argument(
        "--proxy", action="store_true", help="with --netboot: another DHCP server gives addresses"
    )
    parser.add_argument("--agent", action="store_true", help="turn on the agent at an older site")
    options = parser.parse_args(arguments)
    if options.proxy and not options.netboot:
        parser.error("--proxy needs --netboot INTERFACE")
    if options.netboot:
        require_packages()
        address_on(options.netboot)
    root = options.root.absolute()
    file = root / DEFAULT_FILE.relative_to("/")
    is_new = not (file.exists() or _has_run(root, Settings()))
    executable = options.program or _this_program()
    os.umask(0o022)
    for path, result in install(options.root, executable):
        is_example = path.parent.name == "providers"
        note = " (an example to copy from; nothing reads it)" if is_example else ""
        print(f"{path}: {result}{note}")
    if options.netboot:
        site_setup.choose_netboot(root, file, options.netboot, options.proxy, print)
    elif is_new or options.agent:
        site_setup.turn_on_agent(file)
    settings = load_settings(file)
    if settings.system.netboot:
        site_setup.install_netboot(root, file, print)
    print(_next_steps(root, settings, executable))
    if not is_new:
        with suppress(Fault):  # The doctor says why the state cannot be read.
            state_dir = site_setup.under(root, settings.state_dir)
            for finding in examine_erase(replace(settings, state_dir=state_dir)):
                print(f"\n{finding.text()}")
    for path in [executable] if options.program else [executable, Path(sys.executable).resolve()]:
        if any(map(path.is_relative_to, _HIDDEN)):
            parser.warn(f"the units' sandbox hides {path}; install under /opt or /usr")
    return 0


def _has_run(root: Path, settings: Settings) -> bool:
    return site_setup.under(root, settings.state_dir / "system.db").exists()


def _next_steps(root: Path, settings: Settings, program: Path) -> str:
    folders = [folder for _, folder in boot_folders(settings)] or [Path("/tftpboot/pxelinux.cfg")]
    agent, netboot, is_live = settings.system.agent, settings.system.netboot, root == Path("/")
    account = _ACCOUNT_STEPS.format(folders=shell(*folders), first=shell(folders[0]))
    ramdisk = ""
    if agent and not netboot and ":" not in agent.ramdisk:
        ramdisk = f"  {shell(program, 'ramdisk', folders[0].parent / agent.ramdisk.lstrip('/'))}\n"
    return (_UPGRADE_STEPS if _has_run(root, settings) else _NEXT_STEPS).format(
        where="" if is_live else f", once what is under {root} is in /",
        account="" if netboot and is_live else account,
        callback="" if netboot else ", the callback's address",
        ramdisk=ramdisk,
        program=program,
        own_servers="" if netboot else _OWN_SERVERS.format(root=folders[0].parent),
    )


def _this_program() -> Path:
    for path in (Path(sys.argv[0]), Path(sysconfig.get_path("scripts"), "cobaltlike")):
        if path.name == "cobaltlike" and path.is_file():
            return path.resolve()
    raise Fault("cannot tell where the program 'cobaltlike' is installed; name it with --program")
