"""What one combination's job is to do, with every parameter filled in."""

from typing import Any

from msgspec import Struct


class Step(Struct, frozen=True, omit_defaults=True):
    name: str
    run: str
    needs: tuple[str, ...] = ()
    put: tuple[str, ...] = ()  # Paths, from the sweep file's folder.
    get: tuple[str, ...] = ()  # Patterns, from the step's folder on the node.
    processes: int | None = None
    digest: str = ""  # Of its command and its inputs.


class Plan(Struct, frozen=True):
    parameters: dict[str, str]
    results: str  # From the sweep file's folder.
    steps: tuple[Step, ...]  # Each comes after those that it needs.
    request: dict[str, Any]  # In add_jobs' terms.

    @property
    def label(self) -> str:
        return label(self.parameters)


def label(parameters: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items()) or "the job"
