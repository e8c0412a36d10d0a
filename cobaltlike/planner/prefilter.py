"""Skips most of a long queue without looking at the nodes.

If a job does not fit in a plan, neither does any job of its kind that is no smaller and no shorter.
"""

import math
from bisect import bisect_right
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from cobaltlike.model.jobs import JobSummary
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.roles import NodeRole
from cobaltlike.parsing.fields import Scalar

J = TypeVar("J")

_FIRST_ROUND = 2000
_SAMPLING = 50


@dataclass(frozen=True, eq=False)
class Kind:
    """A class of jobs that have the same eligible nodes, overhead and limits."""

    queue: str
    user: str
    image: str
    privileges: tuple[Privilege, ...]
    boot_methods: tuple[str, ...]
    disk_needed: int
    where: str
    alike: tuple[str, ...]
    roles: tuple[NodeRole, ...]
    networks: tuple[str, ...]
    attrs: Mapping[str, Scalar]
    preemptable: bool
    project: str | None
    but_for_user: Hashable  # Equal for the kinds that differ only in their user.


_kinds: WeakValueDictionary[tuple[object, ...], Kind] = WeakValueDictionary()


def kind_of(job: JobSummary) -> Kind:
    """The same object for all jobs of a kind."""
    array = job.array_limit and job.array
    to_boot = job.privileges, job.boot_methods, job.disk_needed
    needs = *to_boot, job.where, job.alike, job.roles, job.networks
    files = job.has_inputs, job.has_outputs, job.has_working_folder
    rest = job.queue, job.image, needs, array, repr(job.attrs), files, job.preemptable, job.project
    if kind := _kinds.get((job.user, rest)):
        return kind
    kind = Kind(
        job.queue, job.user, job.image, *needs, job.attrs, job.preemptable, job.project, rest
    )
    return _kinds.setdefault((job.user, rest), kind)


class SortedJobs(NamedTuple, Generic[J]):
    """Jobs to be taken in the order of their keys, or as listed if keys are equal or absent."""

    jobs: Sequence[J] = ()
    keys: Sequence[float] | None = None


class _Thresholds:
    """Jobs of `sizes[i]` or more nodes are useless from the walltime `bounds[i + 1]` on."""

    __slots__ = ("bounds", "copies", "sizes")

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.bounds = [math.inf]
        self.copies: list[_Thresholds] = []  # They learn all that this one does.

    def lower(self, size: int, bound: float) -> None:
        step = bisect_right(self.sizes, size)
        self.sizes.insert(step, size)
        self.bounds[step + 1 :] = [min(old, bound) for old in self.bounds[step:]]
        for copy in self.copies:
            copy.lower(size, bound)

    def copy(self) -> "_Thresholds":
        copy = _Thresholds()
        copy.sizes = self.sizes.copy()
        copy.bounds = self.bounds.copy()
        self.copies.append(copy)
        return copy


class _ThresholdsByKind(dict[Kind, _Thresholds]):
    """In the queues `impersonal`, what is learnt from one user's job holds for the others' too."""

    def __init__(self, impersonal: Container[str]) -> None:
        self._impersonal = impersonal
        self._shared: dict[Hashable, _Thresholds] = {}

    def __missing__(self, kind: Kind) -> _Thresholds:
        own = _Thresholds()
        if kind.queue in self._impersonal:
            own = self._shared.setdefault(kind.but_for_user, own)
        return self.setdefault(kind, own)

    def common(self, kind: Kind) -> _Thresholds:
        own = self[kind]
        return self._shared[kind.but_for_user] if kind.queue in self._impersonal else own

    def personal(self, kind: Kind) -> _Thresholds:
        """Those that hold only for the kind's user."""
        if kind.queue in self._impersonal and self[kind] is self.common(kind):
            self[kind] = self[kind].copy()
        return self[kind]


class Prefilter:
    """Remembers the jobs that did not fit, and skips those that cannot fit either.

    `kinds` has the kind of each job by its id. Without any, every job passes. In the queues
    `impersonal`, a job's user has no bearing on whether it fits, but for a `personal` refusal.
    """

    def __init__(self, kinds: Mapping[int, Kind], impersonal: Container[str] = ()) -> None:
        self._spared: set[int] = set()
        self._kinds = kinds
        self._impersonal = impersonal
        self._thresholds = _ThresholdsByKind(impersonal)

    def walk(self, order: SortedJobs[J], also: "Prefilter | None" = None) -> Iterator[J]:
        """Yield the jobs that pass, in order. It sorts in rounds, so most are never sorted."""
        jobs = order.jobs
        keys = order.keys or range(len(order.jobs))
        rest: Sequence[int] = range(len(jobs))
        thresholds = self._thresholds
        room = _FIRST_ROUND if self._kinds else len(jobs)

        def filtered(indexes: Sequence[int]) -> Sequence[int]:
            return self._filter(jobs, also._filter(jobs, indexes) if also else indexes)

        rest = filtered(rest)
        while rest:
            sample = sorted(keys[index] for index in rest[::_SAMPLING]) if len(rest) > room else ()
            border = sample[room // _SAMPLING - 1] if sample else math.inf
            for index in sorted([i for i in rest if keys[i] <= border], key=keys.__getitem__):
                if (also is None or also._passes(jobs[index])) and self._passes(jobs[index]):
                    yield jobs[index]
                if (
                    thresholds is not self._thresholds
                ):  # Some that were sifted out have a chance again.
                    thresholds = self._thresholds
                    place = (keys[index], index)
                    rest = filtered([i for i, key in enumerate(keys) if (key, i) > place])
                    break
            else:
                rest = [i for i in filtered(rest) if keys[i] > border]
                room = 2 * room

    def refuse(
        self, job: Any, any_size: bool = False, any_walltime: bool = False, personal: bool = False
    ) -> None:
        if self._kinds:
            size = 0 if any_size else job.nodes
            bound = 0 if any_walltime else job.walltime_s
            find = self._thresholds.personal if personal else self._thresholds.common
            find(self._kinds[job.id]).lower(size, bound)

    def spare(self, job: Any) -> None:
        if self._kinds:
            self._spared.add(job.id)

    def forget(self) -> None:
        if self._thresholds:
            self._thresholds = _ThresholdsByKind(self._impersonal)

    def _passes(self, job: Any) -> bool:
        if not self._thresholds or job.id in self._spared:
            return True
        own = self._thresholds[self._kinds[job.id]]
        return bool(job.walltime_s < own.bounds[bisect_right(own.sizes, job.nodes)])

    def _filter(self, jobs: Sequence[Any], indexes: Sequence[int]) -> Sequence[int]:
        """The indexes of the jobs that `_passes` accepts, without a call for each."""
        if not (thresholds := self._thresholds):
            return indexes
        kinds = self._kinds
        spared = self._spared
        return [
            index
            for index in indexes
            for job in [jobs[index]]
            for own in [thresholds[kinds[job.id]]]
            if job.walltime_s < own.bounds[bisect_right(own.sizes, job.nodes)] or job.id in spared
        ]
