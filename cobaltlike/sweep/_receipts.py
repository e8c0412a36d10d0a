"""Receipts: the record, kept beside a step's outputs, of all that made them."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from cobaltlike.sweep._plan import Plan, Setup, Step


class Origin(NamedTuple):
    """The job that made a result, its nodes, and the digest of its managed image."""

    jobid: int | None = None
    nodes: tuple[str, ...] = ()
    image_digest: str = ""


class UsedOutputs(Struct, frozen=True):
    """The outputs of a needed step, as they were when a later step got them."""

    run_id: str
    stat_digest: bytes
    content_digest: bytes


class Receipt(Struct, frozen=True):
    """The record of what made a step's outputs, written once they are all in place.

    Version 0.1.0 wrote only the first three fields.
    """

    parameters: dict[str, str]
    digest: str  # As in Step.
    outputs: list[str]
    setup: Setup | None = None
    run: str = ""
    processes: int | None = None
    get: tuple[str, ...] = ()
    needs: dict[str, UsedOutputs] = {}
    files: tuple[str, ...] = ()  # Those within the outputs that are folders.
    run_id: str = ""  # New each time that the step makes its outputs.
    jobid: int | None = None
    hosts: tuple[str, ...] = ()  # All of that job's.
    role: str | None = None

    @property
    def origin(self) -> Origin:
        return Origin(self.jobid, self.hosts, self.setup.digests if self.setup else "")

    def difference(self, plan: Plan, step: Step) -> str | None:
        """The first sweep-file key in which the step differs from this receipt, or None."""
        assert self.setup is not None
        then = self.setup
        now = plan.setup
        pairs = {
            "parameters": (self.parameters, plan.parameters),
            **{name: (getattr(then, name), getattr(now, name)) for name in Setup.__struct_fields__},
            "run": (self.run, step.run),
            "processes": (self.processes, step.processes),
            "role": (self.role, step.role),
            "an input": (self.digest, step.digest),
            "get": (set(self.get), set(step.get)),
            "needs": (set(self.needs), set(step.needs)),
        }
        return next((name for name, (old, new) in pairs.items() if old != new), None)


def read_receipt(file: Path) -> Receipt | None:
    with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Receipt)
    return None
