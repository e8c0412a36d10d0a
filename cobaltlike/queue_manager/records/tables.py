"""What is stored for the records of jobs, beside history.

Scripts, environments and hardware are stored by digest, so that jobs share them. All of it is
written in the commits that start and end a job anyway.
"""

import hashlib
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Archive, Index, Table
from cobaltlike.model.networks import Attachment
from cobaltlike.parsing.fields import Scalar
from cobaltlike.queue_manager.jobs.job import Job

_ENVIRONMENT = "env:"  # Keeps their keys apart from those of scripts.
_UNUSED = "SELECT key FROM uses WHERE record = '0' LIMIT 200"


class NodeHardware(Struct, frozen=True, gc=False, omit_defaults=True):
    """What was known of a node's hardware at some time."""

    attributes: dict[str, Scalar] = {}
    inspected: float | None = None
    inspection: dict[str, Any] | None = None  # What the agent found then.


class RunNode(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """One node of a run, as it was when the script started."""

    name: str
    hardware: str | None = None  # The digest of its NodeHardware.
    attachments: tuple[Attachment, ...] = ()


class RecordTables:
    """Methods that are not async, and that change something, run in a transaction."""

    def __init__(
        self, store: Store, scripts: Archive[str, bytes], with_script: Index[int, Job]
    ) -> None:
        self._store = store
        self._scripts = scripts
        self._with_script = with_script
        self._environments: Archive[str, dict[str, str]] = store.archive(
            "environments", dict[str, str]
        )
        #: How many jobs in history have each script and each environment.
        self._uses: Archive[str, int] = store.archive("uses", int)
        #: By job, for the latest of its runs whose script started.
        self.run_nodes: Archive[int, tuple[RunNode, ...]] = store.archive(
            "run_nodes", tuple[RunNode, ...]
        )
        self.hardware: Archive[str, NodeHardware] = store.archive("hardware", NodeHardware)
        #: By node: the digest that was last stored, so that most runs need not look.
        self._last_hardware: Table[str, str] = store.table("last_hardware", str)

    def keep(self, job: Job) -> Job:
        """A job as history has it, with its environment stored apart."""
        key = ""
        if job.env:
            env = job.unfilled("env")  # So that the jobs of an array have the same.
            key = _ENVIRONMENT + digest_of(env)
            if self._count(key, 1) == 1:
                self._environments.put(key, env)
        if job.script:
            self._count(job.script, 1)
        return replace(job, env={}, environment=key)

    def unfilled_environment(self, job: Job) -> dict[str, str]:
        """Of a job in the queue or in history."""
        if job.environment:
            return self._environments.get(job.environment) or {}
        return dict(job.unfilled("env"))

    def keep_hardware(self, node: str, digest: str, hardware: NodeHardware) -> None:
        if self._last_hardware.get(node) != digest:
            self._last_hardware.put(node, digest)
            self.hardware.put(digest, hardware)

    def forget(self, job: Job) -> None:
        """For a job that is dropped from history. `drop_unused` does the rest."""
        if job.runs:
            self.run_nodes.delete(job.id)
        for key in filter(None, (job.script, job.environment)):
            self._count(key, -1)

    async def drop_unused(self) -> None:
        """This has its own commits, since a deleted count can be read until it is committed."""
        while rows := await self._store.browse(_UNUSED):
            await self._store.write(partial(self._drop, [key for (key,) in rows]))

    def _drop(self, keys: list[str]) -> None:
        for key in keys:
            if self._uses.get(key):
                continue  # Another job with it has ended meanwhile.
            self._uses.delete(key)
            if key.startswith(_ENVIRONMENT):
                self._environments.delete(key)
            elif not self._with_script.count(key):
                self._scripts.delete(key)

    def _count(self, key: str, change: int) -> int:
        return self._uses.put(key, (self._uses.get(key) or 0) + change)


def digest_of(value: object) -> str:
    """Half of a SHA-256, since one is stored for each node of each job."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
