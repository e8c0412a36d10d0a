"""The drivers that the settings ask for."""

from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from socket import getaddrinfo
from typing import Any

from twisted.internet.threads import deferToThread

from cobaltlike.component.threads import ThreadWorker, Worker
from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers import commands
from cobaltlike.drivers.boot import BootDriver
from cobaltlike.drivers.launch import Launcher
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.drivers.probe import Probe
from cobaltlike.drivers.registry import make_driver
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.system.leases.providers import ConfiguredProvider
from cobaltlike.system.nodes.site_scripts import SiteScripts
from cobaltlike.timing.waiting import within

_LOOKUP_TIMEOUT_S = 10


class BootFiles:
    """The boot drivers, off the reactor. Changes land in the order in which they were asked for.

    Every node gets a link from each driver, and follows the one that its firmware reads.
    """

    def __init__(self, drivers: Sequence[BootDriver], worker: Worker) -> None:
        self._drivers = drivers
        self._worker = worker

    async def fingerprint(self, image: str) -> dict[str, str] | None:
        """None if a driver lacks the image. Raises BootError."""
        parts = await self._each(lambda driver: driver.fingerprint(image))
        return dict(ChainMap(*parts)) if all(parts) else None

    async def takes_options(self, image: str) -> bool:
        return all(await self._each(lambda driver: driver.takes_options(image)))

    async def images(self) -> list[str]:
        first, *others = await self._each(lambda driver: driver.images())
        return [image for image in first if all(image in other for other in others)]

    async def link(self, node: Node) -> None:
        """Make the node's links agree with the database. Raises BootError."""
        if wanted := _wanted_link(node):
            await self._each(lambda driver: driver.select(*wanted))

    async def is_linked(self, node: Node) -> bool:
        if wanted := _wanted_link(node):
            return all(await self._each(lambda driver: driver.is_selected(*wanted)))
        return True

    async def _each(self, work: Callable[[BootDriver], Any]) -> list[Any]:
        return await self._worker.run(lambda: [work(driver) for driver in self._drivers])


@dataclass(frozen=True)
class Drivers:
    """Everything through which the system daemon acts on the outside world."""

    power: PowerManager
    boot: BootFiles
    probes: Mapping[str, Probe]  # By pool.
    launchers: Mapping[str, Launcher]  # By pool.
    scripts: SiteScripts
    resolve: Callable[[str], Awaitable[set[str]]]  # A host's IP addresses.
    providers: Mapping[str, ConfiguredProvider]  # By name.

    @classmethod
    def from_settings(cls, settings: SystemSettings, reactor: Any) -> "Drivers":
        pools = {name: settings.pool(name) for name in {"default", *settings.pools}}
        loaders = [make_driver("boot", one, reactor, "pxelinux") for one in settings.boot or [None]]
        return cls(
            PowerManager.from_settings(settings.power, reactor),
            BootFiles(loaders, ThreadWorker(reactor)),
            {name: make_driver("probe", p.probe, reactor, "tcp") for name, p in pools.items()},
            {name: make_driver("launch", p.launch, reactor, "local") for name, p in pools.items()},
            SiteScripts(partial(commands.run, reactor), settings.script_timeout_s),
            partial(_resolve, reactor),
            {
                name: ConfiguredProvider.of(name, one, reactor)
                for name, one in settings.providers.items()
            },
        )

    async def answers(self, node: Node) -> bool:
        """Probe a node once. Raises ProbeError."""
        probe = self.probes.get(node.pool, self.probes["default"])
        return await probe.answers(node.address, node.entry.image if node.entry else "")

    def launcher(self, node: Node) -> Launcher:
        return self.launchers.get(node.pool, self.launchers["default"])


def _wanted_link(node: Node) -> tuple[str, str, str] | None:
    mac = node.attributes.get("mac")
    return (str(mac), node.action, node.options) if mac and node.action else None


async def _resolve(reactor: Any, host: str) -> set[str]:
    if ip := as_ip(host):
        return {ip}
    try:
        found = await within(reactor, _LOOKUP_TIMEOUT_S, deferToThread(getaddrinfo, host, None))
    except (OSError, UnicodeError):
        return set()
    return {as_ip(str(entry[4][0])) or "" for entry in found}
