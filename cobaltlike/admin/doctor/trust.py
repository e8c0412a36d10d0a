"""The settings that weaken what docs/trust.rst promises. A site may mean them, so each warns."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cobaltlike.admin.doctor import Finding
from cobaltlike.config.imaging import Erase
from cobaltlike.config.reader import Section
from cobaltlike.config.settings import Pool, Rebuild, Settings
from cobaltlike.faults import Fault

_IN_THE_CLEAR = "whoever can listen on its network gets its login"
_UNCHECKED = "whoever takes its address is sent its password"


class _WeakValues(NamedTuple):
    """Values of a driver's key that expose its device's login. None stands for the default."""

    driver: str
    key: str
    values: tuple[object, ...]
    risk: str
    better: str


_WEAK = (
    _WeakValues("snmp", "version", (None, "1", "2c"), _IN_THE_CLEAR, "3"),
    _WeakValues("ipmi", "interface", ("lan",), "its sessions are not encrypted", "lanplus"),
    _WeakValues("ipmi", "cipher_suite", (0, 1, 2, 6, 7, 11, 15, 16), "it is not encrypted", "17"),
    _WeakValues("redfish", "scheme", ("http",), _IN_THE_CLEAR, "https"),
    _WeakValues("redfish", "verify_tls", (False,), _UNCHECKED, "true"),
    _WeakValues("netmiko", "check_host_key", (False,), _UNCHECKED, "true"),
)


def check(settings: Settings) -> Iterator[Finding]:
    system = settings.system
    yield from _check_head(settings)
    for name, pool in system.pools.items():
        yield from _check_pool(f"system.pools.{name}", pool)
    if system.agent and "cobaltlike.shell" in system.agent.options:
        risk = "whoever has a console is root in the ramdisk"
        yield _warning("system.agent.options has cobaltlike.shell", risk, "Take that word out.")
    yield from _check_devices("system.power", system.power)
    yield from _check_devices("system.networks.switches", system.networks.switches)
    yield from _check_devices("console.servers", settings.console.servers)


def _check_head(settings: Settings) -> Iterator[Finding]:
    forker, default = settings.forker, "Remove it, to get the default."
    if forker.allow_root:
        risk = "the admins and the daemons' user can become root on the head node"
        yield _warning("forker.allow_root is true", risk, default)
    if forker.script_memory in (None, "100%"):
        risk = "one script can take the memory of all others on the head node"
        yield _warning("forker.script_memory sets no limit", risk, default)
    if forker.script_tasks is None:
        risk = "one script can keep all others on the head node from starting processes"
        yield _warning("forker.script_tasks sets no limit", risk, default)
    if settings.calls.share == 1:
        yield _warning("calls.share is 100%", "a user's flood of calls is never paused", default)


def _check_pool(key: str, pool: Pool) -> Iterator[Finding]:
    if pool.rebuild in (Rebuild.IMAGE_CHANGE, Rebuild.NEVER):
        risk = "a user gets the files, and perhaps the programs, that the last one left"
        remedy = "Unless its users trust each other, set it to always or user-change."
        yield _warning(f"{key}.rebuild is {pool.rebuild}", risk, remedy)
    elif pool.erase is Erase.NEVER:
        risk = "root on a node can read what earlier users left on its disks"
        yield _warning(f"{key}.erase is never", risk, "Unless it has no disks, set it to discard.")
    if pool.keep_disks:
        risk = "root in any job can read and change those disks"
        yield _warning(f"{key}.keep_disks is set", risk, "Keep nothing private on them.")


def _check_devices(key: str, devices: Mapping[str, Section]) -> Iterator[Finding]:
    for name, section in devices.items():
        for weak in _WEAK:
            try:
                entries = section.entries()
                if "driver" not in entries or entries["driver"].read(str) != weak.driver:
                    continue
                given = entries.get(weak.key)
                value = given and given.read(type(weak.values[-1]))
            except Fault:
                continue  # The check of the drivers reports it.
            if value in weak.values:
                setting = f"{key}.{name}.{weak.key} is {given.read(str) if given else 'not set'}"
                remedy = f"Set it to {weak.better}, or keep users and nodes off that network."
                yield _warning(setting, weak.risk, remedy)


def _warning(setting: str, risk: str, remedy: str) -> Finding:
    return Finding("trust", f"{setting}, so {risk}", remedy, is_warning=True)
