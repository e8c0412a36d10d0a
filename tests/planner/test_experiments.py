"""Plans for jobs with expressions, roles, `alike` and networks, against brute force."""

import math
import random
from itertools import combinations, permutations

import pytest
from msgspec.structs import replace

from cobaltlike.config.settings import Pool, Rebuild, SystemSettings
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.networks import Attachment, Port
from cobaltlike.model.nodes import Allocation, Node, Phase
from cobaltlike.model.roles import NodeRole, network_names
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.backfill import Rules, Tier, plan
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline, vlans_in_use

NODES = 6
PORT = Port("mac", "switch", "1")
WHERES = ["", "", "cpu = a", "cpu != a", "memory >= 2", "name in n[0-2]", "memory = 1 or cpu = b"]
NETWORKS = [(), (), ("x",), ("y",)]
UNTIMED = Costs(SystemSettings(), [])


def node(number, attributes=None, **more):
    return Node(f"n{number}", attributes or {}, functional=True, scheduled=True, **more)


def a_node(pick, number):
    attributes = {"cpu": pick.choice("aab"), "memory": pick.randint(1, 3)}
    ends = pick.choice([0, 0, 0, 10, 20])
    allocation = Allocation(f"{ends}", ends, group=1, started=True) if ends else None
    return node(
        number, attributes, ports=(PORT,) * pick.choice([0, 1, 2, 2]), allocation=allocation
    )


def job(jobid, nodes=1, walltime_s=10, roles=(), **more):
    nodes = sum(role.nodes for role in roles) or nodes
    return JobSummary(jobid, "u", "q", JobState.QUEUED, nodes, walltime_s, 0, roles=roles, **more)


def a_job(pick, jobid):
    roles = tuple(
        NodeRole(name, size, pick.choice(WHERES), pick.choice(NETWORKS))
        for name, size in zip("abc", pick.choice([[], [1, 1], [2, 1], [1, 1, 2]]), strict=False)
    )
    return job(
        *(jobid, pick.randint(1, 4), pick.randint(1, 30), roles),
        where=pick.choice(["", "", *WHERES]),
        alike=pick.choice([(), (), ("cpu",)]),
        networks=pick.choice(NETWORKS),
    )


def suits(one, nodes):
    """Whether these nodes, in this order, are what the job asks for."""
    roles = one.roles or [NodeRole("", one.nodes)]
    places = [role for role in roles for _ in range(role.nodes)]
    return all(len({n.attributes[key] for n in nodes}) == 1 for key in one.alike) and all(
        len(n.ports) >= len({*one.networks, *role.networks})
        and all(parse_where(text).matches(n.name, n.attributes) for text in (one.where, role.where))
        for n, role in zip(nodes, places, strict=True)
    )


def vlans_of(one):
    return len(network_names(one.networks, one.roles))


def earliest(one, machine, taken, vlans):
    """`taken` has spans, each with its number of VLAN ids."""
    for start in sorted({0, *(span.end for span, _ in taken)}):
        during = [(s, n) for s, n in taken if s.start < start + one.walltime_s and start < s.end]
        times = {start, *(span.start for span, _ in during if span.start > start)}
        most = max(sum(n for s, n in during if s.start <= time < s.end) for time in times)
        free = [
            n for i, n in enumerate(machine.nodes) if not any(s.nodes >> i & 1 for s, _ in during)
        ]
        has_vlans = most + vlans_of(one) <= vlans
        if has_vlans and any(suits(one, nodes) for nodes in permutations(free, one.nodes)):
            return start
    return math.inf


def planned(nodes, jobs, rules=Rules(), vlans=None, costs=UNTIMED, due=None, taken=()):  # noqa: B008
    builder = RequestBuilder(Machine(nodes), costs, ["rack"])
    timeline = Timeline(0, builder.machine.free, builder.releases())
    for span in taken:
        timeline.take(span)
    tier = Tier(SortedJobs(jobs), SortedJobs(jobs[::-1] if due else []), due)
    layout = builder.layout(jobs)._replace(is_mixed=False)
    return plan(timeline, [tier], lambda one: builder.request(one, -1), rules, layout, None, vlans)


def location(machine, made, one):
    return [n for nodes in made.assignment(str(one.id)) for n in machine.members(nodes)]


@pytest.mark.real
def test_each_job_gets_the_first_time_at_which_brute_force_finds_nodes_and_vlan_ids():
    """Given only the jobs that rank before it. So backfill delays no protected job."""
    seen = set()
    for seed in range(250):
        pick = random.Random(seed)
        machine = Machine(a_node(pick, number) for number in range(NODES))
        jobs = [a_job(pick, jobid) for jobid in range(5)]
        vlans, protected = pick.randint(1, 3), pick.randint(1, 3)
        rules = Rules(protected, thorough=True)
        made = planned(machine.nodes, jobs, rules, VlanTimeline(0, vlans, [(15, 1)]))
        taken = [(Span(0, node.allocation.ends, nodes), 0) for node, nodes in machine.uses()]
        taken.append((Span(0, 15, 0), 1))
        for one in jobs:
            time = earliest(one, machine, taken, vlans)
            span = made.starts.get(str(one.id)) or made.promises.get(str(one.id))
            if time == 0 or (protected and time < math.inf):
                assert span == (time, time + one.walltime_s, span.nodes), seed
                assert suits(one, location(machine, made, one)), seed
                protected -= time > 0
                taken.append((span, vlans_of(one)))
                seen.add((bool(one.roles), time > 0, str(one.id) in made.short_of_vlans))
            else:
                assert span is None, seed
    assert len(seen) == 6


def test_no_node_and_no_vlan_id_is_planned_twice_when_old_jobs_are_promised_too():
    fully_used = 0
    for seed in range(250):
        pick = random.Random(seed)
        machine = Machine(a_node(pick, number) for number in range(NODES))
        jobs = [a_job(pick, jobid) for jobid in range(8)]
        dues = {one.id: pick.randint(0, 40) for one in jobs}
        rules = Rules(2, aged_jobs=3, thorough=True)
        made = planned(
            machine.nodes, jobs, rules, VlanTimeline(0, 2), due=lambda j, d=dues: d[j.id]
        )
        spans = {jobs[int(key)].id: span for key, span in (made.starts | made.promises).items()}
        for one, other in combinations(spans.values(), 2):
            assert not (one.nodes & other.nodes and one.start < other.end and other.start < one.end)
        for jobid, own in spans.items():
            used = sum(vlans_of(jobs[k]) for k, s in spans.items() if s.start <= own.start < s.end)
            assert used <= 2 and suits(jobs[jobid], location(machine, made, jobs[jobid])), seed
            fully_used += used == 2
    assert fully_used > 100


def test_backfill_takes_no_vlan_id_that_a_protected_job_is_promised():
    busy = Allocation("0", 100, group=1, started=True)
    nodes = [node(0, ports=(PORT,), allocation=busy), node(1, ports=(PORT,))]
    wide = job(1, where="name = n0", networks=("x",))
    for walltime_s, starts in ((100, ["2"]), (101, [])):
        jobs = [wide, job(2, 1, walltime_s, networks=("x",))]
        assert list(planned(nodes, jobs, vlans=VlanTimeline(0, 1)).starts) == starts


class TestImagesOfRoles:
    COSTS = Costs(
        SystemSettings(pools={"default": Pool(Rebuild.IMAGE_CHANGE)}),
        [ImageRecord("default", image, 1, (), (s,), (5,)) for image, s in (("a", 100), ("b", 40))],
    )
    JOB = job(1, roles=(NodeRole("first", 1), NodeRole("second", 1, image="b")), image="a")

    def start(self, images, **more):
        nodes = [node(number, image=image) for number, image in enumerate(images)]
        made = planned(nodes, [self.JOB], costs=self.COSTS, **more)
        return made.starts and (made.assignment("1"), made.starts["1"].end)

    def test_each_role_gets_the_nodes_that_have_its_image(self):
        assert self.start([None, "b", "a"]) == ((0b100, 0b010), 15)

    def test_the_job_waits_for_its_slowest_role(self):
        assert self.start([None, "a"]) == ((0b10, 0b01), 55)
        assert self.start(["b", None]) == ((0b10, 0b01), 115)

    def test_a_gap_is_used_if_the_role_with_the_slow_image_finds_it_there(self):
        gap = [Span(55, 999, 0b11)]
        assert self.start([None, "a"], taken=gap) == ((0b10, 0b01), 55)
        assert not self.start([None, "b"], taken=gap)


def test_alike_nodes_come_from_the_smallest_group_that_has_enough():
    nodes = [node(number, {"cpu": cpu}) for number, cpu in enumerate("aaabbc")]
    assert planned(nodes, [job(1, 2, alike=("cpu",))]).starts["1"].nodes == 0b011000


def test_min_nodes_makes_do_with_the_largest_group_of_alike_nodes():
    nodes = [node(number, {"cpu": cpu}) for number, cpu in enumerate("abbc")]
    made = planned(nodes, [job(1, 3, alike=("cpu",), attrs={"min_nodes": 2})])
    assert made.starts["1"].nodes == 0b0110


def test_an_expression_that_any_node_meets_still_spares_scarce_ones():
    nodes = [node(number, {"memory": size}) for number, size in enumerate([512, 64, 64])]
    assert planned(nodes, [job(1, where="memory >= 64")]).starts["1"].nodes == 0b010


def test_a_vlan_id_is_in_use_from_the_allocation_until_no_port_is_in_it():
    def attached(number, vlan, **more):
        return node(number, attachments=(Attachment(PORT, vlan, "x", ""),), **more)

    running = Allocation("1", 100, group=1, started=True)
    nodes = [attached(0, 10, allocation=running), attached(1, 10, allocation=running)]
    nodes += [node(2, allocation=Allocation("2", 50)), replace(attached(3, 11), blocked=True)]
    nodes += [
        attached(4, 12, phase=Phase.RELEASING, since=7),
        attached(5, 4000, phase=Phase.RELEASING),
    ]
    builder = RequestBuilder(Machine(nodes), UNTIMED, [])
    in_use = vlans_in_use(builder, {10, 11, 12, 13, 14}, {"1": 1, "2": 2}.get)
    vlans = VlanTimeline(0, 5, in_use)
    assert [vlans.free_at(time) for time in (0, 7, 50, 100, math.inf)] == [0, 1, 3, 4, 4]
    extended = vlans_in_use(builder, {10}, {"1": 1, "2": 0}.get, [Span(100, 130, 0b11)])
    assert list(extended) == [(130, 1)]
