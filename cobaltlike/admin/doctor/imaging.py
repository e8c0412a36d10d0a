"""Whether disks are erased between users, and whether nodes can boot the agent."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from cobaltlike import agent as agent_package
from cobaltlike.admin.boot_folders import boot_folders
from cobaltlike.admin.doctor import Finding, shell
from cobaltlike.admin.netboot.interfaces import address_on
from cobaltlike.admin.netboot.loaders import served
from cobaltlike.config.imaging import Erase, StartBy
from cobaltlike.config.settings import Pool, Rebuild, Settings
from cobaltlike.drivers.boot import disk_loaders
from cobaltlike.faults import Fault
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.parsing.hostlists import fold

_TURN_ON = "cobaltlike setup --agent  # or --netboot INTERFACE; or set the pool's erase: never"


def check(settings: Settings, nodes: list[Node]) -> Iterator[Finding]:
    yield from check_erase(settings, nodes)
    if not (nodes and all(is_loopback(node.address) for node in nodes)):  # A lab's load no kernel.
        yield from _check_ramdisk(settings)
        yield from _check_disk_loaders(settings)
    yield from _check_netboot(settings, nodes)
    yield from _check_attributes(settings, nodes)


def check_erase(settings: Settings, nodes: list[Node]) -> Iterator[Finding]:
    system = settings.system
    if system.agent is None:
        for name in sorted({node.pool for node in nodes} or system.pools or {"default"}):
            if _erases(system.pool(name)):
                problem = f"there is no system.agent, so in the pool {name} no disk is erased"
                yield Finding("erase", f"{problem}, and users can read each other's data", _TURN_ON)
    elif lacking := [n.name for n in nodes if _erases(system.pool(n.pool)) and not n.may_erase]:
        problem = f"nobody has agreed to the erase of {fold(lacking)}"
        remedy = "cobaltlike nodes allow-erase"
        yield Finding("erase", f"{problem}, so users can read each other's data there", remedy)


def _erases(pool: Pool) -> bool:
    return pool.rebuild is not Rebuild.NEVER and pool.erase is not Erase.NEVER


def _check_ramdisk(settings: Settings) -> Iterator[Finding]:
    """The TFTP root is taken to be the folder above the entries."""
    if (agent := settings.system.agent) is None or ":" in agent.ramdisk:
        return
    sources = Path(agent_package.__file__).parent.rglob("*.py")
    installed = max((source.stat().st_mtime for source in sources), default=0)
    for root in sorted({folder.parent for _, folder in boot_folders(settings)}):
        folder = root / agent.ramdisk.lstrip("/")
        remedy = shell("cobaltlike", "ramdisk", folder)
        if missing := [name for name in ("vmlinuz", "initrd") if not (folder / name).is_file()]:
            yield Finding("ramdisk", f"{folder} has no {' and no '.join(missing)}", remedy)
        elif (folder / "initrd").stat().st_mtime < installed:
            yield Finding("ramdisk", f"{folder}/initrd is older than the installed agent", remedy)


def _check_disk_loaders(settings: Settings) -> Iterator[Finding]:
    """The system daemon reads them itself, wherever the nodes get the ramdisk."""
    system = settings.system
    if system.agent is None:
        return
    needing = [name for name, pool in system.pools.items() if pool.start_by is StartBy.REBOOT]
    problem = "nothing can take the place of a kexec that fails"
    if needing:
        problem = f"no managed image can start in the pool {', '.join(sorted(needing))}"
    if ":" in system.agent.ramdisk:
        if needing:
            remedy = "Put the ramdisk in a folder beside those of system.boot, and name it by path."
            yield Finding("ramdisk", f"system.agent.ramdisk is a URL, so {problem}", remedy)
        return
    for root in sorted({folder.parent for _, folder in boot_folders(settings)}):
        folder = root / system.agent.ramdisk.lstrip("/")
        missing = [name for name in disk_loaders.FILES.values() if not (folder / name).is_file()]
        if missing and (needing or (folder / "initrd").is_file()):
            lack = f"{folder} has no {' and no '.join(missing)}"
            remedy = shell("cobaltlike", "ramdisk", folder)
            yield Finding("ramdisk", f"{lack}, so {problem}", remedy, is_warning=not needing)


def _check_netboot(settings: Settings, nodes: list[Node]) -> Iterator[Finding]:
    if (netboot := settings.system.netboot) is None:
        return
    try:
        network = address_on(netboot.interface, settings.system.callback.address).network
        root, loaders = served(settings)
    except Fault as fault:
        yield Finding("netboot", str(fault), "Mend that, and restart cobaltlike-dnsmasq.")
        return
    for program in (root / loader.program for loader in loaders.values()):
        if not program.is_file():
            yield Finding("netboot", f"there is no {program}", "cobaltlike setup")
    outside = [node.name for node in nodes if not _is_in(node.address, network)]
    if outside and not netboot.proxy:
        remedy = "Give them one in a column 'address': cobaltlike nodes import FILE"
        yield Finding("netboot", f"DHCP has no address in {network} for {fold(outside)}", remedy)


def _is_in(address: str, network: IPv4Network) -> bool:
    try:
        return IPv4Address(address) in network
    except ValueError:
        return False


def _check_attributes(settings: Settings, nodes: list[Node]) -> Iterator[Finding]:
    ipmi = {
        name
        for name, section in settings.system.power.items()
        if (driver := section.entries().get("driver")) and driver.read(str) == "ipmi"
    }
    if unknown := fold(
        node.name
        for node in nodes
        if "firmware" not in node.attributes and ipmi & _controllers(node)
    ):
        problem = f"no 'firmware' attribute on {unknown}, so IPMI may ask for the wrong boot mode"
        remedy = shell("cobaltlike", "nodes", "inspect", unknown)
        yield Finding("nodes", problem, remedy, is_warning=True)
    loaders = [name for name, _ in boot_folders(settings)]
    if len(loaders) < len(settings.system.boot):
        return  # A site's own driver.
    if astray := fold(n.name for n in nodes if n.attributes.get("loader") not in (None, *loaders)):
        problem = f"the 'loader' attribute of {astray} names no loader of system.boot"
        yield Finding("nodes", problem, f"Set it to one of: {', '.join(loaders)}", is_warning=True)


def _controllers(node: Node) -> set[str]:
    feeds = str(node.attributes.get("power", "")).replace("+", ",").split(",")
    return {feed.partition(":")[0].strip() for feed in feeds}
