"""The pre-emptable jobs of a snapshot, in the planner's terms."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from msgspec.structs import replace

from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.nodes import Node
from cobaltlike.model.preemption import give_way_s
from cobaltlike.model.reservations import Reservation
from cobaltlike.model.roles import images_by_role, network_names
from cobaltlike.planner.backfill import Plan
from cobaltlike.planner.costs import Overhead, slowest
from cobaltlike.planner.filling import shortest_stay_s
from cobaltlike.planner.masks import union
from cobaltlike.planner.placement import Request
from cobaltlike.planner.preemption import Claim, Ending, Need, PreemptableRun, endings
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline
from cobaltlike.scheduler.backlog import Backlog

Ask = Callable[[JobSummary], Request]


@dataclass
class PreemptableJobs:
    """Says what the running ones hold and when they must end, and what the waiting ones ask for."""

    now: float
    backlog: Backlog
    builder: RequestBuilder
    grace_s: float
    kill_grace_s: float  # A script may outlast its walltime by so much.

    @cached_property
    def runs(self) -> list[PreemptableRun]:
        """Those on our own nodes. A lease is never pre-empted, since no other job could have it."""
        keys = set(map(str, self.backlog.preemptable))
        held: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node, nodes in self.builder.machine.uses() if keys else ():
            if node.allocation and node.allocation.jobid in keys:
                held[node.allocation.jobid].append((node, nodes))
        return [self._run(key, groups) for key, groups in held.items()]

    @property
    def gone(self) -> set[int]:
        """Those of the backlog's that have no nodes."""
        return self.backlog.preemptable - {int(run.id) for run in self.runs}

    def soonest(self, releases: list[tuple[float, int]]) -> list[tuple[float, int]]:
        """The releases, if every pre-emptable job were told to end now."""
        if not self.runs:
            return releases
        in_service = self.builder.machine.in_service
        others = ((time, nodes & ~self._nodes) for time, nodes in releases)
        own = ((run.back(self.now), run.nodes & in_service) for run in self.runs)
        return [(time, nodes) for time, nodes in (*others, *own) if nodes]

    def apart_from(self, extensions: Sequence[Span]) -> list[Span]:
        """Leave out the extension of a pre-emptable job, which holds up no other."""
        return [span for span in extensions if not span.nodes & self._nodes]

    def claims_among(self, jobids: Container[int]) -> list[tuple[JobSummary, Claim]]:
        claims = ((int(key), claim) for key, claim in self.backlog.claims.items())
        return [(self.backlog.jobs[jobid], claim) for jobid, claim in claims if jobid in jobids]

    def endings(
        self, plan: Plan, reserved: Iterable[tuple[Reservation, Span]], vlans: VlanTimeline | None
    ) -> list[Ending]:
        needs = list(self._promised(plan))
        for one, span in reserved:
            reason = f"{'maintenance' if one.is_maintenance else 'reservation'} {one.name}"
            needs.append(Need(span, reason, spares=partial(self._is_in, one)))
        return endings(self.now, self.runs, needs, vlans)

    def askers(self, ask: Ask, windows: Timeline | None) -> tuple[Ask, Ask]:
        """For a job's whole walltime and for its shortest stay, each with a grace and the erase.

        A job in a reservation must fit one of its `windows`, like any other.
        """

        def whole(job: JobSummary) -> Request:
            request = ask(job)
            if windows:
                return request
            after_s = self.kill_grace_s + self.builder.erase_s(request.eligible)
            return ask(replace(job, walltime_s=job.walltime_s + after_s))

        def brief(job: JobSummary) -> Request:
            request = ask(job)
            nodes = request.eligible
            stay_s = shortest_stay_s(self._overhead(job, nodes).setup_s, self.grace_s)
            stay_s += give_way_s(job, 0, 0) + self.builder.erase_s(nodes)
            nodes &= windows.free_for(request.duration_s) if windows else -1
            return ask(replace(job, walltime_s=stay_s)).among(nodes)

        return whole, brief

    @cached_property
    def _nodes(self) -> int:
        return union(run.nodes for run in self.runs)

    def _run(self, key: str, groups: Sequence[tuple[Node, int]]) -> PreemptableRun:
        now, builder = self.now, self.builder
        nodes = union(some for _, some in groups)
        job = self.backlog.jobs.get(int(key))
        release_s = max(builder.overhead_of(node).release_s for node, _ in groups)
        if job is None or int(key) not in self.backlog.active:
            return PreemptableRun(key, nodes, now, now + release_s, release_s)
        notice_s = give_way_s(job, self.grace_s, builder.costs.copy_s) + release_s
        due = max(builder.due_back(node) for node, _ in groups) + self.kill_grace_s
        if job.state in (JobState.KILLING, JobState.EXITING):
            due = min(due, (job.killed or now) + notice_s, now + notice_s)
        vlans = len(network_names(job.networks, job.roles))
        since = job.started or now
        return PreemptableRun(key, nodes, since, due, notice_s, builder.erase_s(nodes), vlans)

    def _promised(self, plan: Plan) -> Iterator[Need]:
        """A job that asked to run now is declined if it must wait for more than a claim."""
        for key, span in plan.promises.items():
            job = self.backlog.jobs[int(key)]
            if key in plan.claims or not job.immediate:
                yield Need(span, f"job {key}", bool(network_names(job.networks, job.roles)))

    def _is_in(self, reservation: Reservation, key: str) -> bool:
        job = self.backlog.jobs.get(int(key))
        return job is not None and reservation.is_for(job.queue, job.user)

    def _overhead(self, job: JobSummary, nodes: int) -> Overhead:
        images = images_by_role(job.image, job.roles)
        return slowest(self.builder.overhead(image, nodes) for image in images)
