"""The boot entry that starts our ramdisk, and tells the agent where the head is."""

from dataclasses import dataclass

from cobaltlike.agent.protocol import HEAD_OPTION, PIN_OPTION
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import AGENT
from cobaltlike.parsing.urls import url_of
from cobaltlike.system.boot_files import BootFiles

#: Root on a node can read its free memory, which has had the last job's data and images in it.
_WIPE_MEMORY = "init_on_free=1"


@dataclass
class AgentEntry:
    """Follows from the settings. The image store has the system daemon's host and certificate."""

    boot: BootFiles
    settings: SystemSettings
    pin: str  # The SHA-256 of our certificate.

    @property
    def store(self) -> str:
        assert self.settings.agent is not None
        return self._server(self.settings.agent.image_port)

    async def install(self) -> None:
        """Write the entry for each loader, if the site has an agent. Raises BootError."""
        if agent := self.settings.agent:
            ours = (
                f"{HEAD_OPTION}={self._server(agent.port)} {PIN_OPTION}={self.pin} {_WIPE_MEMORY}"
            )
            folder, options = agent.ramdisk.rstrip("/"), f"{ours} {agent.options}".strip()
            await self.boot.install(AGENT, f"{folder}/vmlinuz", f"{folder}/initrd", options)

    def _server(self, port: int) -> str:
        host = self.settings.agent and self.settings.agent.host
        return url_of(host or self.settings.callback.address, port).removeprefix("https://")
