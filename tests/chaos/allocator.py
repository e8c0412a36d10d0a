"""An allocator that is a folder. It never ends a lease by itself, so a leak stays to be seen."""

import json
import secrets
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from cobaltlike.providers import LeaseReport, LeaseStatus, Unreachable

_ENTRY_POINTS = "[cobaltlike.provider]\nfolder = chaos.allocator:FolderProvider\n"


def install(folder, python):
    """Makes its folder, and in `python` a package that offers its driver."""
    for part in ("held", "released"):
        (folder / part).mkdir(parents=True)
    (package := python / "chaos-0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: chaos\nVersion: 0\n")
    (package / "entry_points.txt").write_text(_ENTRY_POINTS)


class FolderProvider:
    """A lease is a file in `held`, and moves to `released`. While `down` exists, calls fail."""

    requires: ClassVar = {}

    class Settings(Struct):
        folder: Path

    def __init__(self, settings, site):
        self._folder = settings.folder

    @staticmethod
    def check(settings, wish):
        return wish.nodes

    def request(self, wish):
        handle = f"h{secrets.token_hex(6)}"
        hosts = [f"{handle}-{number}" for number in range(wish.nodes)]
        fresh = self._folder / handle
        fresh.write_text(json.dumps([wish.tag, hosts]))
        fresh.rename(self._held() / handle)
        return handle

    def poll(self, handle):
        lease = self._held() / handle
        if not lease.exists():
            return LeaseReport(LeaseStatus.GONE, "released")
        return LeaseReport(LeaseStatus.ACTIVE, hosts=tuple(json.loads(lease.read_text())[1]))

    def renew(self, handle):
        self._held()

    def extend(self, handle, walltime_s):
        self._held()

    def release(self, handle):
        lease = self._held() / handle
        if lease.exists():
            lease.rename(self._folder / "released" / handle)

    def find_ours(self):
        return {lease.name: json.loads(lease.read_text())[0] for lease in self._held().iterdir()}

    def _held(self):
        if (self._folder / "down").exists():
            (self._folder / "refused").touch()
            raise Unreachable("connection refused")
        return self._folder / "held"
