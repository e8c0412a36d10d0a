"""The drivers that the settings ask for."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from socket import getaddrinfo
from typing import Any

from twisted.internet.threads import deferToThread

from cobaltlike.component.threads import ThreadWorker
from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers import commands
from cobaltlike.drivers.launch import Launcher
from cobaltlike.drivers.launch.local import LocalLauncher
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.drivers.probe import Probe
from cobaltlike.drivers.probe.banner import BannerProbe
from cobaltlike.drivers.registry import make_driver
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.drivers.switch.switches import Switch, switches_from
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.system.boot_files import BootFiles
from cobaltlike.system.leases.providers import ConfiguredProvider
from cobaltlike.system.nodes.site_scripts import SiteScripts
from cobaltlike.timing.waiting import within

_LOOKUP_TIMEOUT_S = 10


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
    #: By pool, where a managed image has other drivers than an entry image.
    managed_probes: Mapping[str, Probe] = field(default_factory=dict)
    managed_launchers: Mapping[str, Launcher] = field(default_factory=dict)
    switches: Mapping[str, Switch] = field(default_factory=dict)  # By name.

    @classmethod
    def from_settings(cls, settings: SystemSettings, reactor: Any) -> "Drivers":
        pools = {name: settings.pool(name) for name in {"default", *settings.pools}}
        loaders = [make_driver("boot", one, reactor, "pxelinux") for one in settings.boot or [None]]
        launchers = {
            name: make_driver("launch", p.launch, reactor, "local") for name, p in pools.items()
        }
        over_ssh = SshLauncher(SshLauncher.Settings(), reactor)
        managed = {name: over_ssh for name, pool in pools.items() if pool.launch is None}
        return cls(
            PowerManager.from_settings(settings.power, reactor),
            BootFiles(loaders, ThreadWorker(reactor)),
            {name: make_driver("probe", p.probe, reactor, "tcp") for name, p in pools.items()},
            launchers,
            SiteScripts(partial(commands.run, reactor), settings.script_timeout_s),
            partial(_resolve, reactor),
            {
                name: ConfiguredProvider.of(name, one, reactor)
                for name, one in settings.providers.items()
            },
            {
                name: BannerProbe((launcher.login.ssh or SshSettings()).port, reactor)
                for name, launcher in (launchers | managed).items()
                if launcher.login.ssh or not isinstance(launcher, LocalLauncher)
            },
            managed,
            switches_from(settings.networks, reactor),
        )

    async def answers(self, node: Node) -> bool:
        """Probe a node once. Raises ProbeError."""
        pool = node.pool if node.pool in self.probes else "default"
        probe = self.probes[pool]
        if is_managed(image := _image_in_use(node)):
            return await self.managed_probes.get(pool, probe).answers(node.address, image)
        return await probe.answers(node.address, node.entry.image if node.entry else "")

    def launcher(self, node: Node) -> Launcher:
        launchers = self.launchers_for(_image_in_use(node))
        return launchers.get(node.pool, launchers["default"])

    def launchers_for(self, image: str) -> Mapping[str, Launcher]:
        """Each pool's launcher for this image, which is NAME@VERSION if it is managed."""
        return {**self.launchers, **self.managed_launchers} if is_managed(image) else self.launchers


def _image_in_use(node: Node) -> str:
    return (node.deploy.image if node.deploy else node.image) or ""


async def _resolve(reactor: Any, host: str) -> set[str]:
    if ip := as_ip(host):
        return {ip}
    try:
        found = await within(reactor, _LOOKUP_TIMEOUT_S, deferToThread(getaddrinfo, host, None))
    except (OSError, UnicodeError):
        return set()
    return {as_ip(str(entry[4][0])) or "" for entry in found}
