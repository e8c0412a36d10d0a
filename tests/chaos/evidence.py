"""All that the checker is told. Times are on the real clock, which never jumps."""

import json
from dataclasses import dataclass, field


@dataclass
class Submission:
    """A job that was acknowledged, and what its owner meant by it."""

    key: str
    jobid: int = 0
    status: int = 0
    overruns: bool = False
    deleted: bool = False


@dataclass
class Injection:
    """One fault that was injected."""

    kind: str
    detail: str
    victim: str
    began: float
    ended: float = 0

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


def read_runs(path):
    runs = {}
    *whole, _ = path.read_text().split("\n")
    for key, run, moment, what, *more in map(str.split, whole):
        if what == "start":
            runs[run] = Run(key, more, float(moment), float(moment))
        runs[run].last = float(moment)
        runs[run].status = int(more[0]) if what == "end" else None
    return list(runs.values())


def read_power(testbed):
    events = map(json.loads, testbed.folder.rack_log.read_text().splitlines())
    power = [event for event in events if event["event"] in ("on", "off")]
    for lease in (testbed.allocator / "released").iterdir():
        # A file's times come from a coarse clock, which may be a tick behind.
        released = {"time": lease.stat().st_ctime + 0.01, "event": "off"}
        power += [released | {"node": host} for host in json.loads(lease.read_text())[1]]
    return power


def read_agent_events(testbed):
    events = map(json.loads, testbed.folder.rack_log.read_text().splitlines())
    return [event for event in events if event["event"] in ("erase", "kexec")]


def read_history(testbed):
    fields = ["jobid", "jobname", "state", "outcome", "exit_status", "reason", "events"]
    history = []
    before = None
    while page := testbed.call(
        "queue-manager", "get_history", [dict.fromkeys(fields, "*")], 1000, before
    ):
        history += page
        before = min(job["jobid"] for job in page)
    return history


def read_rest(testbed):
    def listing(daemon, what, *fields):
        return testbed.call(daemon, f"get_{what}", [dict.fromkeys(fields, "*")])

    nodes = listing("system", "resources", "name", "phase", "status", "jobid", "reservation")
    free = {"phase": "off", "status": "idle", "jobid": None, "reservation": None}
    leases = listing("system", "leases", "id", "state", "is_over")
    return Rest(
        listing("queue-manager", "jobs", "jobid", "state", "reason"),
        listing("system", "process_groups", "id", "jobid", "phase"),
        [node for node in nodes if node | free != node],
        [lease for lease in leases if not lease["is_over"]],
        [lease.name for lease in (testbed.allocator / "held").iterdir()],
        listing("scheduler", "reservations", "name"),
        [one for one in listing("queue-manager", "queues", "name") if one["name"][:2] == "R."],
    )
