"""Each node's time to ready for a managed image, and what the plan makes of it."""

import pytest
from msgspec.structs import replace

from cobaltlike.config.settings import Pool, SystemSettings
from cobaltlike.model.deploys import AGENT, Deploy
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.nodes import Allocation, Node
from cobaltlike.planner.backfill import Tier, plan
from cobaltlike.planner.costs import Costs, Overhead
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.standby import transitions

NOW = 10_000
POOL = Pool()
WAKE_S, WRITE_S, BOOT_S, WALLTIME_S = 200, 40, 30, 600
RECORDS = [
    ImageRecord("default", "a@1", 1, (WAKE_S,), (WRITE_S,), (BOOT_S,)),
    ImageRecord("default", "entry", 1, (), (500,), (90,)),
]
COSTS = Costs(SystemSettings(), RECORDS)


def off(name):
    return Node(name, functional=True, scheduled=True, boot_methods=(AGENT,), data_owner=None)


def waking(name, since_s=0):
    return transitions.woken(off(name), POOL, NOW - since_s, "")


def standby(name):
    node = waking(name, 1000)
    for _ in range(2):
        node = deploy_steps.advanced(node, POOL, NOW - 1000)
    node = replace(node, deploy=replace(node.deploy, woke=NOW - 800))
    return transitions.on_standby(node, NOW - 800)


def writing(name, image="a@1", since_s=0):
    return transitions.writing_ahead(standby(name), image, {image}, POOL, NOW - since_s)


def written(name, image="a@1"):
    return transitions.on_standby(writing(name, image, 700), NOW - 600)


def job(nodes=1, image="a@1", jobid=1):
    return JobSummary(jobid, "alice", "default", JobState.QUEUED, nodes, WALLTIME_S, 0, image)


def builder_of(nodes):
    return RequestBuilder(Machine(nodes), COSTS, ["rack"], NOW)


def start(nodes, one, others=(), taken=()):
    """The nodes that a job gets, and how long it has them beyond its walltime."""
    builder = builder_of(nodes)
    machine = builder.machine
    timeline = Timeline(NOW, machine.free, builder.releases())
    for name, in_s in taken:
        timeline.take(Span(NOW + in_s, NOW + 9999, machine.mask([name])))
    layout = builder.layout([one, *others])
    made = plan(
        timeline, [Tier(SortedJobs([one]))], lambda j: builder.request(j, -1), layout=layout
    )
    span = made.starts.get(str(one.id))
    return span and (machine.names(span.nodes), span.end - NOW - WALLTIME_S)


STATES = [
    (off("n1"), WAKE_S + WRITE_S + BOOT_S),
    (waking("n1"), WAKE_S + WRITE_S + BOOT_S),
    (waking("n1", 110), WAKE_S / 2 + WRITE_S + BOOT_S),
    (standby("n1"), WRITE_S + BOOT_S),
    (written("n1", "b@1"), WRITE_S + BOOT_S),
    (writing("n1", "b@1", 30), WRITE_S + BOOT_S),
    (writing("n1", since_s=20), WRITE_S / 2 + BOOT_S),
    (writing("n1", since_s=900), WRITE_S / 4 + BOOT_S),
    (written("n1"), BOOT_S),
]


@pytest.mark.parametrize(("node", "setup_s"), STATES)
def test_a_job_takes_as_long_as_its_node_needs(node, setup_s):
    assert start([node], job()) == (["n1"], setup_s)


@pytest.mark.parametrize(("node", "setup_s"), STATES)
def test_a_node_is_due_back_no_later_than_it_was_planned(node, setup_s):
    ends = NOW + WALLTIME_S
    pending = replace(node, allocation=Allocation("1", ends, image="a@1", made=NOW))
    assert builder_of([pending]).releases() == [(ends + setup_s, 1)]
    deploying = deploy_steps.started(node, Deploy("a@1", NOW, user="alice"), POOL, NOW)
    deploying = replace(deploying, allocation=Allocation("1", ends, None, 1, "alice", "a@1"))
    [(due, _)] = builder_of([deploying]).releases()
    assert ends + setup_s - WAKE_S / 4 <= due <= ends + setup_s


def test_a_job_waits_for_its_slowest_node_and_all_come_back_together():
    nodes = [written("n1"), standby("n2")]
    assert start(nodes, job(2)) == (["n1", "n2"], WRITE_S + BOOT_S)
    allocation = Allocation("1", NOW, image="a@1", made=NOW)
    held = [replace(node, allocation=allocation) for node in nodes]
    assert builder_of(held).releases() == [(NOW + WRITE_S + BOOT_S, 0b11)]


def test_the_readiest_nodes_go_first_and_then_those_whose_image_is_least_wanted():
    nodes = [off("n1"), waking("n2"), waking("n3", 150), written("n4", "wanted@1")]
    nodes += [written("n5", "unwanted@1"), standby("n6"), writing("n7"), written("n8")]
    for size in range(1, 9):
        names, _ = start(nodes, job(size), [job(image="wanted@1")])
        assert names == [node.name for node in nodes[-size:]]


def test_a_firmware_boot_outweighs_a_shared_rack():
    nodes = [off("n1"), standby("n2"), standby("n3")]
    nodes = [replace(n, attributes={"rack": rack}) for n, rack in zip(nodes, "aab", strict=True)]
    assert start(nodes, job(2))[0] == ["n2", "n3"]


def test_an_entry_image_leaves_standby_nodes_to_others_if_it_can():
    nodes = [written("n1"), standby("n2"), off("n3")]
    assert start(nodes, job(1, "entry")) == (["n3"], 590)
    assert start(nodes, job(2, "entry")) == (["n2", "n3"], 590)


def test_a_job_fits_a_gap_only_on_a_node_that_is_ready_in_time():
    gap = [("n1", WALLTIME_S + WRITE_S + BOOT_S)]
    assert start([off("n1")], job(), taken=gap) is None
    assert start([standby("n1"), off("n2")], job(), taken=gap)[0] == ["n1"]


def test_what_has_not_been_measured_is_as_slow_as_the_slowest_of_its_kind():
    costs = Costs(SystemSettings(), [*RECORDS, ImageRecord("default", "ahead@1", boots_s=(7,))])
    assert costs.of("default", "new@1") == Overhead(WRITE_S, BOOT_S, 0, WAKE_S)
    assert costs.of("default", "ahead@1") == Overhead(WRITE_S, 7, 0, WAKE_S)
    assert costs.of("default", "new") == Overhead(500, 90)
