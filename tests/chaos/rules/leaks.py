"""What a run finds of other users and other runs."""

from chaos.evidence import is_managed, roles_by_node, roles_of


def hides_disks(evidence):
    """No job starts on a disk with another user's mark, or an image that was never its to use."""
    images = {image.stamp: image for image in evidence.images}
    for run, one, _ in evidence.owned_runs():
        for node, found in run.disks.items():
            if _user_in(found.get("mark", one.user)) != one.user:
                yield f"{run.key} of {one.user} found the mark {found['mark']} on {node}"
            if "image" in found and one.user not in (image := images[found["image"]]).readers:
                yield f"{run.key} of {one.user} found the private image {image.label} on {node}"


def hides_keys(evidence):
    """A managed image has its run's keys and no others, and no disk has another user's."""
    first_seen_by = {}
    for run, one, request in evidence.owned_runs():
        roles = roles_by_node(request, run)
        host_key = run.given.get("host_key")
        for node, found in run.disks.items():
            user, *keys = found.get("keys", one.user).split(",")
            if user != one.user:
                yield f"{run.key} of {one.user} found the keys of {user} on {node}"
            elif node in roles and is_managed(roles[node]["kernel"]):
                # A script on a node is not given the host key, but could not start without it.
                host_key = host_key or (keys and keys[0])
                if len(keys) != 2 or keys[0] != host_key:
                    yield f"{run.key} did not find just its own keys on {node}"
                for key in keys:
                    if (other := first_seen_by.setdefault(key, run)) is not run:
                        yield f"{run.key} found a key of {other.key} on {node}"


def hides_consoles(evidence):
    """Only its owner reads a job's console, and it has no line of another job.

    An entry image may be left up for the same user's next job, and then goes on printing.
    """
    for log in evidence.consoles:
        one = evidence.by_key[log.key]
        if log.reader != one.user:
            yield f"{log.reader} could read the console of {log.key} of {one.user} on {log.node}"
            continue
        requests = [one.request, *(one.request_at(c.asked + 1e-6) for c in one.changes)]
        images = [role["kernel"] for request in requests for role in roles_of(request)]
        may_be_left_up = not all(map(is_managed, images))
        for mark in set(log.marks) - {f"{one.user},{one.key}"}:
            if not (may_be_left_up and _user_in(mark) == one.user):
                yield f"the console of {log.key} of {one.user} on {log.node} has the line {mark}"


def hides_vlans(evidence):
    """Each of a run's networks is a VLAN with just its ports. Its other ports are isolated."""
    moves = [(event["time"], 0, event) for event in evidence.vlan_events]
    starts = [(run.first, 1, (run, request)) for run, _, request in evidence.owned_runs()]
    vlans = {}
    running = []
    reported = set()
    for moment, is_start, what in sorted(moves + starts, key=lambda entry: entry[:2]):
        if is_start:
            running.append(what)
        elif what["vlan"]:
            vlans[what["port"]] = what["vlan"]
        else:
            vlans.pop(what["port"], None)
        running = [pair for pair in running if pair[0].last >= moment]
        for run, request in [what] if is_start else running:
            problem = _miswiring(run, request, vlans, evidence)
            if problem and id(run) not in reported:
                reported.add(id(run))
                yield f"under {run.key}, {problem}"


RULES = (hides_disks, hides_keys, hides_consoles, hides_vlans)


def _miswiring(run, request, vlans, evidence):
    networks = {}
    for node, role in roles_by_node(request, run).items():
        for place, port in enumerate(evidence.site.ports.get(node, ())):
            if place < len(role["networks"]):
                networks.setdefault(role["networks"][place], set()).add(port)
            elif port in vlans:
                return f"port {port} of {node} was in VLAN {vlans[port]}"
    for network, ports in networks.items():
        vlan = vlans.get(min(ports))
        members = {port for port in vlans if vlans[port] == vlan}
        if members != ports:
            return f"network {network} should have had {sorted(ports)}, and had {sorted(members)}"
    return None


def _user_in(mark):
    return mark.partition(",")[0]
