"""What `setup` does beyond the shipped files: turning on the agent, and network boot."""

import os
from collections.abc import Callable
from pathlib import Path

from cobaltlike.admin.account import Account
from cobaltlike.admin.boot_folders import boot_folders
from cobaltlike.admin.netboot import loaders
from cobaltlike.admin.netboot.interfaces import address_on
from cobaltlike.admin.network_setup import initialise, save_settings
from cobaltlike.admin.settings_text import with_key
from cobaltlike.config.reader import read_text
from cobaltlike.config.settings import Settings, load_settings, parse_settings
from cobaltlike.host.disk import replace_file
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.ramdisk.build import build_ramdisk
from cobaltlike.ramdisk.debian import output

Say = Callable[[str], None]

#: systemd starts our dnsmasq only where this file is beside the settings.
NETBOOT_MARK = "netboot.enabled"


def under(root: Path, path: Path) -> Path:
    return path if path.is_relative_to(root) else root / path.relative_to("/")


def turn_on_agent(file: Path) -> None:
    initialise(file, {}, None)
    if load_settings(file).system.agent is None:
        save_settings(file.resolve(), with_key(read_text(file), ("system", "agent"), {}))


def choose_netboot(root: Path, file: Path, interface: str, proxy: bool, say: Say) -> None:
    """Writes the settings, unless something is wrong with them."""
    text = read_text(file)
    settings = parse_settings(text, file)
    if is_loopback(settings.system.callback.address):
        text = with_key(text, ("system", "callback", "address"), str(address_on(interface).ip))
    text = with_key(text, ("system", "netboot", "interface"), interface)
    text = with_key(text, ("system", "netboot", "proxy"), proxy)
    text = _with_both_loaders(text, root, settings, say)
    address_on(interface, parse_settings(text, file).system.callback.address)
    save_settings(file.resolve(), text)
    turn_on_agent(file)


def _with_both_loaders(text: str, root: Path, settings: Settings, say: Say) -> str:
    """A further loader would keep the site's entry images from nodes that name no loader."""
    tftp_root, present = loaders.served(settings)
    folders = list(boot_folders(settings))
    drivers = [{"driver": name, "folder": str(folder)} for name, folder in folders]
    for name in loaders.LOADERS.keys() - present.keys():
        added = {"driver": name, "folder": str(tftp_root / loaders.LOADERS[name].folder)}
        has_own_driver = len(folders) < len(settings.system.boot)
        if has_own_driver or any(any(under(root, each).glob("build-*")) for _, each in folders):
            say(f"{name} is left out, since your entry images lack it: see docs/boot.rst")
        else:
            text = with_key(text, ("system", "boot"), [*drivers, added])
    return text


def install_netboot(root: Path, file: Path, say: Say) -> None:
    """The loaders, the ramdisk and, on the running system, the account that writes the entries."""
    settings = load_settings(file)
    system = settings.system
    assert system.netboot is not None
    head = address_on(system.netboot.interface, system.callback.address)
    tftp_root, served = loaders.served(settings)
    tftp_root = under(root, tftp_root)
    folders = [tftp_root / loader.folder for loader in served.values()]
    new = [folder for folder in folders if not folder.exists()]
    is_live = root == Path("/") and os.geteuid() == 0
    if is_live:
        output("systemd-sysusers", "cobaltlike.conf")
        output("systemd-tmpfiles", "--create", "cobaltlike.conf")
    for folder in new:
        folder.mkdir(parents=True)
        folder.chmod(0o775)
        if is_live:
            os.chown(folder, -1, Account.of(settings).gid)
    for path in loaders.place(tftp_root, served, head.ip):
        say(f"{path}: written")
    if system.agent and "://" not in system.agent.ramdisk:
        build_ramdisk(folder := tftp_root / system.agent.ramdisk.lstrip("/"), say=say)
        say(f"{folder}: written")
    replace_file(file.with_name(NETBOOT_MARK), b"")
