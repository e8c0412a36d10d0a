"""What one combination's job is to do, with every parameter filled in."""

import hashlib
from typing import Any

from msgspec import Struct


class Step(Struct, frozen=True, omit_defaults=True):
    """One step of a combination, with the parameters filled in."""

    name: str
    run: str
    needs: tuple[str, ...] = ()
    put: tuple[str, ...] = ()  # Paths, from the sweep file's folder.
    get: tuple[str, ...] = ()  # Patterns, from the step's folder on the node.
    processes: int | None = None
    digest: str = ""  # Of its command and its inputs.
    role: str | None = None  # Whose nodes it runs on.


class PinnedImage(Struct, frozen=True):
    """The version of a managed image that a run of the sweep uses."""

    label: str  # NAME@VERSION
    digest: str


class Setup(Struct, frozen=True, omit_defaults=True):
    """The part of a job's request that its results depend on, in the sweep file's words."""

    image: str | None
    nodes: int
    queue: str
    attrs: dict[str, str]
    image_digest: str = ""
    kernel_options: str = ""
    user_data: str = ""  # Its digest.
    where: str = ""
    alike: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    roles: tuple[dict[str, Any], ...] = ()  # In add_jobs' terms.
    role_digests: dict[str, str] = {}  # Of the managed images that roles name.

    @property
    def digests(self) -> str:
        """The digest of its managed image. If its roles have several, ROLE=DIGEST for each."""
        names = (role["name"] for role in self.roles)
        digests = {name: self.role_digests.get(name, self.image_digest) for name in names}
        if len(set(digests.values())) > 1:
            return " ".join(f"{name}={digest}" for name, digest in digests.items())
        return next(iter(digests.values()), self.image_digest)


class Plan(Struct, frozen=True, omit_defaults=True):
    """One combination's parameters, results folder, steps and job request."""

    parameters: dict[str, str]
    results: str  # From the sweep file's folder.
    steps: tuple[Step, ...]  # Each comes after those that it needs.
    request: dict[str, Any]  # In add_jobs' terms.
    image: PinnedImage | None = None
    role_images: dict[str, PinnedImage] = {}

    @property
    def pinned_request(self) -> dict[str, Any]:
        request: dict[str, Any] = self.request | (
            {"kernel": self.image.label} if self.image else {}
        )
        if self.role_images:
            labels = {name: {"kernel": image.label} for name, image in self.role_images.items()}
            request["roles"] = [role | labels.get(role["name"], {}) for role in request["roles"]]
        return request

    @property
    def label(self) -> str:
        return label(self.parameters)

    @property
    def setup(self) -> Setup:
        request = self.request
        user_data = request.get("user_data", "")
        return Setup(
            request.get("kernel"),
            request["nodes"],
            request["queue"],
            request["attrs"],
            self.image.digest if self.image else "",
            request.get("kerneloptions", ""),
            user_data and hashlib.sha256(user_data.encode()).hexdigest(),
            request.get("where", ""),
            tuple(request.get("alike", ())),
            tuple(request.get("networks", ())),
            tuple(request.get("roles", ())),
            {name: image.digest for name, image in self.role_images.items()},
        )

    def fits_job_of(self, other: "Plan") -> bool:
        """Whether a job that was submitted for the other plan could carry out this one."""
        return (self.parameters, self.setup) == (other.parameters, other.setup)


def label(parameters: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items()) or "the job"
