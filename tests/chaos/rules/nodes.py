"""What becomes of nodes, under a job and in the end."""

from bisect import bisect_right
from dataclasses import asdict

from chaos.evidence import by_node, grouped


def serves_one(evidence):
    """No node serves two jobs at once."""
    uses = ((node, run) for run in evidence.runs for node in run.nodes)
    for node, own in grouped(uses, lambda use: use[0]).items():
        latest = None
        for run in sorted((run for _, run in own), key=lambda run: run.first):
            if latest and run.first <= latest.last:
                yield f"{node} served {latest.key} and {run.key} at once"
            latest = run if latest is None or run.last > latest.last else latest


def keeps_power(evidence):
    """A running job's nodes have power and its lease is held, unless that node was made to die."""
    for run in evidence.runs:
        for node in run.nodes:
            events = evidence.power_of[node]
            first, last = _places(events, run)
            is_dark = any(event["event"] == "off" for event in events[max(first - 1, 0) : last])
            is_dark |= node.startswith("node") and first == 0
            if is_dark and not evidence.was_made_to_die(node, run):
                yield f"{node} was without power under {run.key}"


def keeps_disks(evidence):
    """No node is erased or started anew under a running script, unless it was made to die."""
    events = by_node(evidence.agent_events)
    for run in evidence.runs:
        for node in run.nodes:
            for event in events[node][slice(*_places(events[node], run))]:
                if not evidence.was_made_to_die(node, run):
                    yield f"{node} had the event {event['event']} under {run.key}"


def heals_nodes(evidence):
    """In the end all faults are over, so every node is back in service."""
    for node in evidence.out_of_service:
        yield f"{node['name']} is still {node['status']}: {node['reason']}"


def comes_to_rest(evidence):
    """In the end, nothing runs, and nothing is held, powered, reserved, leased or in a VLAN."""
    for what, left in asdict(evidence.rest).items():
        if left:
            yield f"{what} are left: {left}"
    latest = {node: events[-1]["event"] for node, events in evidence.power_of.items() if events}
    if powered := [node for node, event in latest.items() if event == "on"]:
        yield f"{powered} still have power"
    vlans = {event["port"]: event["vlan"] for event in evidence.vlan_events}
    if attached := [port for port, vlan in vlans.items() if vlan]:
        yield f"the ports {attached} are still in VLANs"
    if alive := [run.key for run in evidence.runs if run.last > evidence.rested_at]:
        yield f"the scripts of {alive} still run"


RULES = (serves_one, keeps_power, keeps_disks, heals_nodes, comes_to_rest)


def _places(events, run):
    """How many of the events came before the run began, and how many before it ended."""
    return [bisect_right(events, t, key=lambda event: event["time"]) for t in (run.first, run.last)]
