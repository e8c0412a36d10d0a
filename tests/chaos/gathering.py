"""Waits for the site to come to rest, and collects the evidence."""

import json
import time

from chaos.evidence import Evidence, Rest

#: How long nothing may change before what is left counts as stuck. Periodic methods take 30 s.
_STUCK_S = 75
_OUT_OF_SERVICE = ("quarantined", "unavailable")
_OF_HISTORY = (
    *("jobid", "jobname", "state", "outcome", "exit_status", "reason", "events"),
    *("image_digest", "roles", "preemptions"),
)


def gather(testbed, workload, injections):
    deadline = 0
    fewest = None
    while (state := _read_rest(testbed)) != (Rest(), []):
        workload.attend()
        if fewest is None or len(state[0].jobs) < fewest:
            deadline = time.monotonic() + _STUCK_S
            fewest = len(state[0].jobs)
        if time.monotonic() > deadline:
            break
        time.sleep(0.5)
    rested_at = time.time()
    for _ in range(2):  # The users see the last jobs end, and then read their consoles.
        time.sleep(0.4)  # A script that still runs leaves a mark.
        workload.attend()
    events = list(map(json.loads, testbed.folder.rack_log.read_text().splitlines()))

    def logged(*kinds):
        return [event for event in events if event["event"] in kinds]

    return Evidence(
        injections=injections,
        power=[*logged("on", "off"), *_releases(testbed)],
        history=_read_history(testbed),
        rest=state[0],
        out_of_service=state[1],
        rested_at=rested_at,
        agent_events=logged("erase", "kexec"),
        vlan_events=logged("vlan"),
        **workload.records(),
    )


def _releases(testbed):
    for lease in (testbed.allocator / "released").iterdir():
        # A file's times come from a coarse clock, which may be a tick behind.
        released = {"time": lease.stat().st_ctime + 0.01, "event": "off"}
        yield from (released | {"node": host} for host in json.loads(lease.read_text())[1])


def _read_history(testbed):
    specs = [dict.fromkeys(_OF_HISTORY, "*")]
    history = []
    before = None
    while page := testbed.call("queue-manager", "get_history", specs, 1000, before):
        history += page
        before = min(job["jobid"] for job in page)
    return history


def _read_rest(testbed):
    """What is in use, and the nodes that are out of service."""

    def listing(daemon, what, *fields):
        return testbed.call(daemon, f"get_{what}", [dict.fromkeys(fields, "*")])

    free = {"phase": "off", "status": "idle", "jobid": None, "reservation": None}
    nodes = listing("system", "resources", "name", "reason", *free)
    out = [node for node in nodes if node["status"] in _OUT_OF_SERVICE]
    leases = listing("system", "leases", "id", "state", "is_over")
    rest = Rest(
        listing("queue-manager", "jobs", "jobid", "state", "reason"),
        listing("system", "process_groups", "id", "jobid", "phase"),
        [node for node in nodes if node | free != node and node not in out],
        [lease for lease in leases if not lease["is_over"]],
        [lease.name for lease in (testbed.allocator / "held").iterdir()],
        listing("scheduler", "reservations", "name"),
        [one for one in listing("queue-manager", "queues", "name") if one["name"][:2] == "R."],
    )
    return rest, out
