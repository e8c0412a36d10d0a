import random

import pytest
from msgspec.structs import replace

from cobaltlike.config.settings import Policy, Pool, Rebuild, SchedulerSettings, SystemSettings
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.jobs import JobState, JobSummary, PastRun, Queue, Usage
from cobaltlike.model.networks import Port
from cobaltlike.model.nodes import Allocation, Node, Phase
from cobaltlike.model.roles import NodeRole
from cobaltlike.planner import prefilter
from cobaltlike.planner.backfill import plan
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.priority import Ranking
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.planner.vlans import VlanTimeline
from cobaltlike.scheduler.limits import Limits, limits_each_user

NOW = 1000
COSTS = Costs(
    SystemSettings(pools={"default": Pool(Rebuild.IMAGE_CHANGE)}),
    [ImageRecord("default", "a", builds_s=(20,), boots_s=(5,))],
)
ROLES = NodeRole("one", 1, "side = 0", image="b"), NodeRole("two", 2, networks=("x",))
NEEDS = [{"where": "side != 1"}, {"alike": ("side",)}, {"networks": ("x",)}]


def a_node(pick, number):
    busy = pick.random() < 0.6
    allocation = Allocation(
        str(pick.randrange(4)), NOW + 50 * pick.randint(1, 6), group=1, started=True
    )
    return Node(
        f"n{number}",
        {"gpu": number % 4 == 0, "side": number % 3},
        ports=(Port("", "", ""),) * (number % 2),
        functional=True,
        scheduled=pick.random() < 0.95,
        phase=Phase.READY if busy else pick.choice([Phase.WARM, Phase.OFF]),
        allocation=allocation if busy else None,
        image=pick.choice(["a", "b", None]),
    )


def a_job(pick, number):
    return JobSummary(
        *(number, pick.choice("xy"), pick.choice(["default", "default", "capped"])),
        *(JobState.QUEUED, pick.choice([1, 2, 3, 5, 9, 14, 40]), pick.randint(1, 30) * 10),
        submitted=number * 5,
        image=pick.choice("ab"),
        attrs=pick.choice([{}, {}, {"gpu": True}, {"min_nodes": 1}]),
        score=pick.choice([0, 0, 0, 1]),
    )


def an_experiment(pick, number):
    needs = pick.choice([*NEEDS, {"roles": ROLES, "nodes": 3}])
    return replace(a_job(pick, number), user="x", image="a", attrs={}, **needs)


def planned(seed, sifting):
    pick = random.Random(seed)
    builder = RequestBuilder(Machine([a_node(pick, number) for number in range(24)]), COSTS, ())
    make = a_job if seed % 3 else an_experiment
    jobs = {number: make(pick, number) for number in range(120)}
    cap = pick.choice(["maxrunning", "maxusernodes", "maxtotaljobs", "totalnodes"])
    queues = {"default": Queue("default"), "capped": Queue("capped", **{cap: pick.randint(1, 9)})}
    usage = {"user x": Usage(NOW, 9, (PastRun(30, 100, 2),)), "all": Usage(NOW, 9, (), 2600, 0)}
    ranking = Ranking(
        SchedulerSettings(pick.choice([*Policy, *[Policy.DEFAULT] * 3])), UsageHistory(usage, 99)
    )
    timeline = Timeline(NOW, builder.machine.free, builder.releases())
    timeline.take(Span(NOW + pick.randint(10, 200), NOW + 400, pick.getrandbits(24)))
    kinds = {job.id: prefilter.kind_of(job) for job in jobs.values() if sifting}
    impersonal = {name for name, queue in queues.items() if not limits_each_user(queue)}
    layout, asked = builder.layout(jobs.values())._replace(kinds=kinds, impersonal=impersonal), []

    def ask(job):
        asked.append(job)
        return builder.request(job, -1)

    rules = ranking.rules._replace(thorough=pick.random() < 0.3)
    limits = Limits(NOW, jobs, queues, {}, for_each=rules.thorough)
    tiers = ranking.tiers(NOW, list(jobs.values()), queues)
    result = plan(
        timeline, tiers, ask, rules, layout, limits, VlanTimeline(NOW, 3, [(NOW + 90, 1)])
    )
    return (result, rules.thorough and limits.stopped), len(asked)


@pytest.mark.first_case
@pytest.mark.parametrize("first_round", [4, 1000])
def test_sifting_changes_no_plan_and_spares_most_jobs_a_look(first_round, monkeypatch):
    monkeypatch.setattr(prefilter, "_FIRST_ROUND", first_round)
    monkeypatch.setattr(prefilter, "_SAMPLING", 2)
    looks = {True: 0, False: 0}
    for seed in range(150):
        (filtered, few), (whole, many) = planned(seed, True), planned(seed, False)
        assert filtered == whole, seed
        looks[True], looks[False] = looks[True] + few, looks[False] + many
    assert looks[True] < 0.8 * looks[False]


def test_an_updated_machine_is_the_one_that_its_nodes_would_make():
    pick = random.Random(1)
    nodes = {f"n{number}": a_node(pick, number) for number in range(24)}
    machine = Machine(nodes.values())

    def facts(one):
        builder = RequestBuilder(one, COSTS, ())
        requests = [
            builder.request(a_job(random.Random(n), n), one.in_queue("default")) for n in range(6)
        ]
        return one.nodes, one.free, requests, sorted(builder.releases()), builder.layout([])

    for _ in range(200):
        earlier, before = machine, facts(machine)
        for number in pick.sample(range(26), pick.randint(0, 3)):
            node = nodes[f"n{number}"] = a_node(pick, number)
            if (luck := pick.random()) < 0.03:
                del nodes[node.name]
            elif luck < 0.1:
                change = pick.choice([{"queues": ("other",)}, {"attributes": {"gpu": 1}}])
                nodes[node.name] = replace(node, **change)
        machine = machine.updated(nodes)
        assert facts(machine) == facts(Machine(nodes.values()))
        assert facts(earlier) == before
