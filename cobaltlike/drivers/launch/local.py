"""The script runs on the head node, and reaches its nodes by itself."""

from msgspec import Struct

from cobaltlike.drivers.launch import Login, Place, Script
from cobaltlike.drivers.ssh import SshSettings


class LocalLauncher:
    """The launcher that runs every script on the head node."""

    class Settings(Struct, frozen=True):
        ssh: SshSettings | None = None

    def __init__(self, settings: Settings | None, reactor: object) -> None:
        self.login = Login(settings.ssh if settings else None)

    def runs_on_head(self, place: Place) -> bool:
        return True

    def wrap(self, script: Script, address: str, is_watched: bool = False) -> Script:
        return script
