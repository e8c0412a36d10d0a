"""All that the checker is told. Times are on the real clock, which never jumps."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

NEVER = 1e12

_DEATHS = {("node", "dead"), ("relay", "node-dies")}


@dataclass
class Change:
    """A qalter or a qmove that was acknowledged."""

    asked: float
    fields: dict


@dataclass
class Span:
    """A stretch of time."""

    first: float
    last: float = NEVER


@dataclass
class Submission:
    """A job that was acknowledged, and what its owner meant by it."""

    key: str
    jobid: int = 0
    user: str = ""
    #: Its spec, in which each managed image is the version that was the latest when it was named.
    request: dict = field(default_factory=dict)
    status: int = 0
    overruns: bool = False
    needs_extension: bool = False
    deleted: bool = False
    was_dep_fail: bool = False
    changes: list[Change] = field(default_factory=list)
    holds: list[Span] = field(default_factory=list)  # From acknowledged to asked to be released.
    extensions_asked: list[float] = field(default_factory=list)  # Walltimes, in minutes.
    is_extended: bool = False
    array: str = ""
    array_limit: int = 0
    #: From its acknowledgement until it was seen to have left the queue.
    life: Span = field(default_factory=lambda: Span(0))

    def request_at(self, moment=math.inf):
        request = dict(self.request)
        for change in self.changes:
            request |= change.fields if change.asked < moment else {}
        return request


@dataclass
class Image:
    """A version of a managed image. Its `stamp` is in one of its files."""

    label: str
    stamp: str
    digest: str
    readers: list[str]  # All who could ever use it.


@dataclass
class Limit:
    """One limit of a user's or a project's quota, from when it was asked for. None is lowered."""

    holder: str
    name: str
    most: float
    asked: float = 0


@dataclass
class Reservation:
    """A user's reservation, and a time in which it is known to have had its nodes."""

    user: str
    project: str | None
    nodes: int
    held: Span


@dataclass
class ConsoleLog:
    """The marks in what a user got on asking for a job's console, each as USER,KEY."""

    key: str
    node: str
    reader: str
    marks: list[str]


@dataclass
class Injection:
    """One fault that was injected."""

    kind: str
    detail: str
    victim: str
    began: float
    ended: float = 0
    blame: str = "site"  # Or "node", if the victim is a node that was made sick.
    met: str = ""  # What was under way. A fault that met nothing is not counted.

    def __post_init__(self):
        self.ended = self.ended or self.began


@dataclass
class Run:
    """A script's life, by its own marks."""

    key: str
    nodes: list[str]
    first: float
    last: float
    status: int | None = None
    was_signalled: bool = False
    given: dict[str, str] = field(default_factory=dict)
    disks: dict[str, dict[str, str]] = field(default_factory=dict)  # What it found, by node.


@dataclass
class Rest:
    """What is still in use, by the daemons' own word and by the allocator's."""

    jobs: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    leases: list = field(default_factory=list)
    allocated: list = field(default_factory=list)
    reservations: list = field(default_factory=list)
    queues: list = field(default_factory=list)


@dataclass
class Site:
    """What the admin has set up."""

    uids: dict[str, int] = field(default_factory=dict)
    queues: dict[str, list[str]] = field(default_factory=dict)  # Each one's nodes.
    wheres: dict[str, list[str]] = field(default_factory=dict)  # The nodes that each selects.
    ports: dict[str, list[str]] = field(default_factory=dict)  # Each node's, in order.
    limits: list[Limit] = field(default_factory=list)


@dataclass
class Evidence:
    """The records of a campaign, which the checker judges."""

    submissions: list[Submission]
    injections: list[Injection]
    runs: list[Run]
    power: list[dict]  # rack.log, with each leased host's release as an "off".
    history: list[dict]
    rest: Rest
    rested_at: float
    agent_events: list[dict] = field(default_factory=list)  # rack.log's "erase" and "kexec".
    vlan_events: list[dict] = field(default_factory=list)  # What the switch wrote to rack.log.
    out_of_service: list[dict] = field(default_factory=list)  # Nodes, in the end.
    site: Site = field(default_factory=Site)
    images: list[Image] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    consoles: list[ConsoleLog] = field(default_factory=list)
    acts: dict[str, int] = field(default_factory=dict)  # How often each was acknowledged.
    refusals: dict[str, int] = field(default_factory=dict)

    @cached_property
    def by_key(self):
        return {one.key: one for one in self.submissions}

    @cached_property
    def runs_of(self):
        """By the job's key, the earliest first."""
        return grouped(sorted(self.runs, key=lambda run: run.first), lambda run: run.key)

    @cached_property
    def records_of(self):
        """By the job's id. There should be one."""
        return grouped(self.history, lambda job: job["jobid"])

    @cached_property
    def power_of(self):
        """By node, the earliest first."""
        return by_node(self.power)

    @cached_property
    def harms(self):
        """The faults that made a node sick, by that node."""
        return grouped((one for one in self.injections if one.blame == "node"), lambda f: f.victim)

    def was_made_to_die(self, node, span):
        """A node that was made to die stays dead until it is next switched."""
        switches = [e["time"] for e in self.power_of[node] if e["time"] <= span.first]
        return any(
            (fault.kind, fault.detail) in _DEATHS
            and fault.began <= span.last
            and fault.ended >= max(switches, default=0)
            for fault in self.harms[node]
        )

    def owned_runs(self):
        """Each run, with its job and the request that was in force at its start."""
        for run in self.runs:
            if one := self.by_key.get(run.key):
                yield run, one, one.request_at(run.first)


def roles_of(request):
    """Each with its name, nodes, image, networks and conditions. A plain job has one."""
    roles = request.get("roles") or [{"name": "", "nodes": request["nodes"]}]
    return [
        role
        | {
            "kernel": role.get("kernel") or request.get("kernel") or "default",
            "networks": list(
                dict.fromkeys([*request.get("networks", ()), *role.get("networks", ())])
            ),
            "wheres": list(filter(None, [request.get("where"), role.get("where")])),
        }
        for role in roles
    ]


def roles_by_node(request, run):
    places = [role for role in roles_of(request) for _ in range(role["nodes"])]
    return dict(zip(run.nodes, places, strict=False))


def is_managed(image):
    return "@" in image


def by_node(events):
    return grouped(sorted(events, key=lambda event: event["time"]), lambda event: event["node"])


def grouped(things, label):
    groups = defaultdict(list)
    for thing in things:
        groups[label(thing)].append(thing)
    return groups
