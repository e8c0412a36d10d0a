"""Writes a lab's files, keeping what an earlier run or its user put there."""

import copy
import secrets
import sys
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import msgspec
import yaml
from msgspec.structs import replace

from cobaltlike.config.network import DAEMONS
from cobaltlike.config.reader import read_text
from cobaltlike.config.settings import Settings, load_settings, parse_settings
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.lab.layout import HEAD_FOR_GUESTS, MAX_GUESTS, Folder, Wiring
from cobaltlike.lab.switch import write_program
from cobaltlike.lab.vm import vde
from cobaltlike.lab.vm.images import make_images
from cobaltlike.lab.vm.parts import check_host
from cobaltlike.lab.vm.settings import guest_settings
from cobaltlike.parsing.text import quoted
from cobaltlike.ramdisk.debian import which

DEFAULT_NODES = 8
DEFAULT_BOOT_SECONDS = 1.0
DEFAULT_GUESTS = 2
DEFAULT_GUEST_BOOT_SECONDS = 45.0

_AGENT = "system.agent."
_NETWORKS = "system.networks"
_LAUNCH = "system.pools.default.launch"
_NO_SWITCH = (
    "this lab has no private networks; for those, apt install vde-switch and make a new lab"
)
_IMAGES = {"default": "", "experimental": "", "broken": " lab.hang"}
_ENTRY = """\
DEFAULT {stage}
LABEL {stage}
  KERNEL {image}/vmlinuz
  APPEND initrd={image}/{stage}.img lab.{stage}{extra}
"""
_GUEST_ENTRY = """\
DEFAULT {stage}
LABEL {stage}
  KERNEL vm/vmlinuz
  APPEND initrd=vm/initrd console=ttyS0 quiet no_timer_check{extra}
"""


class LabOptions(NamedTuple):
    """What the command line asks for. None keeps what the lab has."""

    nodes: int | None = None
    boot_seconds: float | None = None
    rebuild: str | None = None
    assignments: Sequence[str] = ()
    vm: bool = False


# Scalars stay text, as in the settings' own reader, so that rewriting a file keeps their meaning.
_RESOLVERS = {
    first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _RESOLVERS


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _RESOLVERS


def generate_config(folder: Folder, options: LabOptions) -> tuple[Wiring, Settings]:
    old = folder.read_wiring() if folder.wiring.exists() else None
    wiring = _rewired(old, options)
    text = _settings_text(folder, old, wiring, options)
    settings = parse_settings(text, folder.settings)
    if wiring.vm:
        check_host(wiring.has_switch)
        if old is None and not wiring.has_switch:
            print(_NO_SWITCH, file=sys.stderr)
        make_images(folder, _IMAGES)
    for path in (folder.entries, folder.logs):
        path.mkdir(parents=True, exist_ok=True)
    folder.logs.chmod(0o700)  # The logs name private images and users' files.
    folder.rack_log.touch(0o600)  # It has jobs' kernel options.
    if wiring.has_switch:
        write_program(folder)
    if not folder.community.exists():
        folder.community.touch(0o600)
        folder.community.write_text(secrets.token_hex(12) + "\n")
    if old is None:
        for image, stage in product(_IMAGES, ("build", "boot")):
            (folder.entries / f"{stage}-{image}").write_text(_entry(stage, image, wiring.vm))
    if settings.network:
        from cobaltlike.config.provision import provision  # Slow to import.

        provision(settings.network)
    replace_file(folder.settings, text.encode())
    replace_file(folder.wiring, msgspec.json.encode(wiring) + b"\n")
    return wiring, settings


def _entry(stage: str, image: str, vm: bool) -> str:
    building = f" lab.build={image} cobaltlike.head={HEAD_FOR_GUESTS}" if vm else ""
    extra = building + _IMAGES[image] if stage == "build" else ""
    return (_GUEST_ENTRY if vm else _ENTRY).format(stage=stage, image=image, extra=extra)


def _fresh(options: LabOptions) -> Wiring:
    if options.vm:
        wiring = Wiring.fresh(options.nodes or DEFAULT_GUESTS, DEFAULT_GUEST_BOOT_SECONDS, vm=True)
        return replace(wiring, has_switch=bool(which(vde.PROGRAM)))
    return Wiring.fresh(options.nodes or DEFAULT_NODES, DEFAULT_BOOT_SECONDS)


def _rewired(old: Wiring | None, options: LabOptions) -> Wiring:
    wiring = old or _fresh(options)
    if options.vm and not wiring.vm:
        raise Fault("this lab's nodes are simulated; use another folder for --vm")
    if wiring.vm and (options.nodes or 0) > MAX_GUESTS:
        raise Fault(f"a lab has at most {MAX_GUESTS} virtual machines")
    if options.nodes and options.nodes < wiring.nodes:
        raise Fault(f"this lab has {wiring.nodes} nodes and cannot shrink; use another folder")
    boot_seconds = wiring.boot_seconds if options.boot_seconds is None else options.boot_seconds
    return replace(wiring, nodes=options.nodes or wiring.nodes, boot_seconds=boot_seconds)


def _settings_text(folder: Folder, old: Wiring | None, wiring: Wiring, options: LabOptions) -> str:
    """The user's text, comments and all, unless something in it has to change."""
    text = ""
    before = {}
    if folder.settings.exists():
        if old is None:
            raise Fault(f"{folder.settings} is not a lab's; use another folder")
        load_settings(folder.settings)
        text = read_text(folder.settings)
        before = _defaults(old)
    present = yaml.load(text, _Loader) or {}
    wanted = copy.deepcopy(present)
    defaults = _defaults(wiring)
    changes = {key: value for key, value in defaults.items() if before.get(key) != value}
    if old and old.boot_seconds == wiring.boot_seconds:  # Growth replaces nothing that was edited.
        changes = {
            k: v for k, v in changes.items() if _look_up(present, k) in (before.get(k), None)
        }
    if old and not _look_up(present, f"{_NETWORKS}.switches.switch1"):  # Its user has removed it.
        changes = {key: value for key, value in changes.items() if not key.startswith(_NETWORKS)}
    agent = {key: changes.pop(key, value) for key, value in defaults.items() if _AGENT in key}
    if options.rebuild:
        changes["system.pools.default.rebuild"] = options.rebuild
    for key, value in [*changes.items(), *map(_assignment, options.assignments)]:
        _assign(wanted, key, value)
    _complete(wanted, defaults, agent)
    return text if wanted == present else yaml.dump(wanted, Dumper=_Dumper, sort_keys=False)


def _complete(tree: dict[str, Any], defaults: dict[str, str], agent: dict[str, str]) -> None:
    """Adds what a lab of 0.1.0 lacks. The agent needs `network`, so it comes and goes with that."""
    if "console" not in tree:
        for key in (key for key in defaults if key.startswith("console.")):
            _assign(tree, key, defaults[key])
    system = tree.get("system")
    if not isinstance(system, dict):
        return
    if not tree.get("network"):
        ours: dict[str, Any] = {}
        for key, value in agent.items():
            _assign(ours, key.removeprefix(_AGENT), value)
        if system.get("agent") == ours:
            del system["agent"]
    elif isinstance(system.get("agent", {}), dict):
        missing = dict(agent)
        for key in ("image_store.port", f"{_LAUNCH}.driver"):
            if _look_up(tree, key.rpartition(".")[0]) is None:
                missing[key] = defaults[key]
        for key, value in missing.items():
            if _look_up(tree, key) is None:
                _assign(tree, key, value)


def _defaults(wiring: Wiring) -> dict[str, Any]:
    # All agents share one process, and a busy host must not look like a faulty node.
    deadline = f"{4 * wiring.boot_seconds + 10 * (1 + wiring.nodes // 100):g}s"
    pool = {
        "rebuild": "always",
        "idle_time": "60s",
        "build_timeout": deadline,
        "boot_timeout": deadline,
        "retest_after": f"{wiring.boot_seconds + 4:g}s",
        "lost_after": f"{4 * wiring.boot_seconds + 5:g}s",
        "probe_interval": f"{min(max(wiring.boot_seconds / 10, 0.05), 1):g}s",
        "probe.driver": "tcp",
        "probe.port": wiring.port,
        "launch.driver": "local",
    }
    pdu = {
        "driver": "snmp",
        "model": "apc-rpdu",
        "port": wiring.port,
        "community_file": "pdu.community",
        "stagger": "0",
        "off_time": "0",
        "poll_interval": "0.2s",
        "confirm_timeout": "2s",
    }
    defaults = {
        "run_dir": "run",
        "state_dir": "state",
        "forker.allow_root": "true",
        "system.min_walltime": "0",
        "system.hold_time": "20s",
        "system.kill_grace": "3s",
        "queue_manager.preempt_grace": "5s",
        "system.orphan_grace": "30s",
        "system.audit_interval": "10s",
        "system.callback.address": wiring.head,
        "system.callback.port": wiring.port,
        "system.boot.folder": "tftpboot/pxelinux.cfg",
        **{f"system.pools.default.{key}": value for key, value in pool.items()},
        "dashboard.listen": wiring.head,
        "dashboard.port": wiring.port + len(DAEMONS) + 1,
        "image_store.port": wiring.port + len(DAEMONS) + 2,
        "console.port": wiring.port + len(DAEMONS) + 5,
        "console.servers.rack.driver": "unix",
        "console.servers.rack.folder": "run/serial",
        "console.default": "rack",
        "console.quiet_time": "1s" if wiring.vm else "0",
        "network.folder": "network",
        "network.host": wiring.head,
        "network.listen": wiring.head,
        **{
            f"network.{name.replace('-', '_')}.port": port
            for port, name in enumerate(DAEMONS, wiring.port + 1)
        },
    }
    if wiring.vm:
        defaults |= guest_settings(wiring)
    else:
        defaults[f"{_AGENT}port"] = wiring.port + len(DAEMONS) + 3
        defaults[f"{_AGENT}image_port"] = wiring.port + len(DAEMONS) + 4
    for name, address in wiring.pdus.items():
        defaults |= {f"system.power.{name}.{k}": v for k, v in {**pdu, "address": address}.items()}
    for name, ports in wiring.switches.items():
        switch = {"driver": "command", "program": "switches/control", "arguments": [name]}
        switch["ports"] = [f"[1-{ports}]"]
        defaults[f"{_NETWORKS}.vlans"] = "100-199"
        defaults |= {f"{_NETWORKS}.switches.{name}.{key}": v for key, v in switch.items()}
    return {key: v if isinstance(v, list) else str(v) for key, v in defaults.items()}


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if key and equals:
            return key, yaml.load(value, _Loader)
    except yaml.YAMLError:
        pass
    raise Fault(f"--set {quoted(text)}: expected KEY=VALUE, such as system.kill_grace=10s")


def _look_up(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[last] = value
