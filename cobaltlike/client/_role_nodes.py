"""The nodes of one role of an allocation."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cobaltlike.client._remote.remote_dir import Result
from cobaltlike.client._remote.services import Service
from cobaltlike.client._shell import Command, StrPath
from cobaltlike.client._workspace import ThoseUp
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted, suggestion

if TYPE_CHECKING:
    from cobaltlike.client._allocation import Allocation


class RoleNodes:
    """What `allocation["server"]` gives. It has the allocation's methods, for its own hosts."""

    def __init__(self, allocation: "Allocation", name: str) -> None:
        self._allocation = allocation
        self._name = name

    def __repr__(self) -> str:
        return f"<Role {self._name} of allocation {self._allocation.id}>"

    @property
    def hosts(self) -> tuple[str, ...]:
        return self._allocation.roles[self._name]

    @property
    def addresses(self) -> dict[str, str]:
        """Each host's address on the site's network."""
        return self._own(self._allocation.addresses)

    @property
    def networks(self) -> dict[str, dict[str, str]]:
        """Each host's address on each private network that the role is in."""
        networks = self._allocation.networks.items()
        return {name: own for name, addresses in networks if (own := self._own(addresses))}

    def address(self, network: str | None = None) -> str:
        """The address of its only host: on this private network, or else on the site's."""
        if len(self.hosts) > 1:
            choice = "addresses" if network is None else f"networks[{quoted(network)}]"
            raise Fault(f"role {self._name} has {len(self.hosts)} hosts; use its {choice}")
        if network is None:
            return self.addresses[self.hosts[0]]
        if network not in (networks := self.networks):
            hint = suggestion(network, networks)
            raise Fault(f"role {self._name} is not in the network {quoted(network)}{hint}")
        return networks[network][self.hosts[0]]

    def run(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> dict[str, Result]:
        return self._allocation.run(command, self._up, env=env, timeout=timeout, check=check)

    def mpirun(
        self,
        command: Command,
        processes: int | None = None,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        check: bool = False,
        mpiexec: str = "mpiexec",
    ) -> Result:
        return self._allocation.mpirun(
            command, processes, self._up, env=env, timeout=timeout, check=check, mpiexec=mpiexec
        )

    def put(self, source: StrPath, target: StrPath = ".") -> None:
        self._allocation.put(source, target, self._up)

    def get(self, pattern: StrPath, into: StrPath = ".") -> dict[str, list[Path]]:
        return self._allocation.get(pattern, into, self._up)

    def start_service(self, command: Command) -> Service:
        """Run a command in the background on each of its hosts, until it is stopped."""
        return self._allocation.start_service(command, self._up)

    def power(
        self, action: Literal["on", "off", "cycle"] | None = None, *, sync: bool = True
    ) -> dict[str, str]:
        return self._allocation.power(action, self.hosts, sync=sync)

    def reimage(self, image: str | None = None) -> None:
        self._allocation.reimage(image, self.hosts)

    @property
    def _up(self) -> ThoseUp:
        return ThoseUp(self.hosts)

    def _own(self, addresses: Mapping[str, str]) -> dict[str, str]:
        return {host: addresses[host] for host in self.hosts if host in addresses}
