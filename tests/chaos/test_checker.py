"""Each rule can fail, and excuses no more than it should."""

from dataclasses import replace

import pytest

from chaos import figures
from chaos.checker import RULES, check
from chaos.evidence import (
    Change,
    ConsoleLog,
    Evidence,
    Image,
    Injection,
    Limit,
    Reservation,
    Rest,
    Run,
    Site,
    Span,
    Submission,
)
from chaos.marks import Marks

UIDS = {"ann": 1, "bob": 2}
NODES = ["node01", "node02", "node03"]


def submission(key, jobid, user, **fields):
    request = {"queue": "default", "project": None, "nodes": 1, "walltime": 5, "roles": []}
    request |= {"envs": {"TAG": "0"}, "preemptable": False}
    return Submission(key, jobid, user, request | fields, life=Span(jobid / 10, 55))


def run(key, user, nodes, first, last, status=0, disk=(), **given):
    usual = {"uid": str(UIDS[user]), "host": "head", "tag": "0", "walltime": "300"}
    usual |= {"server": "", "client": "", "host_key": ""}
    disks = {node: dict(disk) for node in nodes if node in NODES}
    return Run(key, nodes, first, last, status, given=usual | given, disks=disks)


def job(jobid, key, **fields):
    ending = {"outcome": "completed", "exit_status": 0, "reason": "it exited", "preemptions": 0}
    events = [{"state": "queued", "reason": "submitted"}, {"state": "done", "reason": "done"}]
    pins = {"image_digest": None, "roles": []}
    return {"jobid": jobid, "jobname": key, "events": events, **ending, **pins, **fields}


def switch(time, event, node="node01"):
    return {"time": time, "node": node, "event": event}


def move(time, port, vlan):
    return {"time": time, "port": port, "vlan": vlan}


@pytest.fixture
def seen():
    """Jobs a and b had node01 in turn, c had a lease, and d had two roles and a network."""
    roles = [{"name": "server", "nodes": 1}, {"name": "client", "nodes": 1, "where": "odd"}]
    managed = {"kernel": "mine@1", "project": "optics"}
    on_b, on_d = ({"image": "s1", "keys": f"bob,host-{key},login-{key}"} for key in "bd")
    places = {"server": "node02", "client": "node03"}
    return Evidence(
        [
            submission("a", 1, "ann"),
            submission("b", 2, "bob", **managed),
            submission("c", 3, "ann", queue="far"),
            submission("d", 4, "bob", **managed, nodes=2, roles=roles, networks=["lan"]),
        ],
        [],
        [
            run("a", "ann", ["node01"], 10, 20),
            run("b", "bob", ["node01"], 30, 40, disk=on_b, host_key="host-b"),
            run("c", "ann", ["h"], 5, 9),
            run("d", "bob", NODES[1:], 32, 36, disk=on_d, host_key="host-d", **places),
        ],
        [
            *(switch(1, "on"), switch(21, "off"), switch(22, "on"), switch(50, "off")),
            *(
                switch(time, event, n)
                for time, event in [(1, "on"), (50, "off")]
                for n in NODES[1:]
            ),
        ],
        [
            *(job(1, "a"), job(2, "b", image_digest="d1"), job(3, "c")),
            job(4, "d", image_digest="d1", roles=[{"kernel": None, "image_digest": None}] * 2),
        ],
        Rest(),
        rested_at=60,
        agent_events=[switch(2, "erase"), switch(22.5, "erase"), switch(29, "kexec")],
        vlan_events=[move(31, "2a", 7), move(31, "3a", 7), move(37, "2a", 0), move(37, "3a", 0)],
        site=Site(
            UIDS,
            {"default": NODES, "narrow": ["node02"]},
            {"odd": ["node01", "node03"], "even": ["node02"]},
            {node: [f"{node[-1]}a", f"{node[-1]}b"] for node in NODES},
            [
                *(Limit("bob", "max_nodes", 3), Limit("ann", "max_jobs", 2)),
                Limit("optics", "node_hours", 10 / 3600),
                Limit("optics", "node_hours", 19 / 3600, asked=31),
            ],
        ),
        images=[Image("mine@1", "s1", "d1", ["bob"]), Image("mine@2", "s2", "d2", ["bob"])],
        consoles=[ConsoleLog("b", "node01", "bob", ["bob,b"])],
    )


def findings(seen):
    return check(replace(seen))  # A copy has no indexes from before a change.


def death(node, began=12):
    return Injection("node", "dead", node, began, began + 2, blame="node")


def rerun(seen, declared=True, fault=None, status=None):
    seen.runs[0].status = status
    seen.runs.append(run("a", "ann", ["node01"], 23, 25))
    seen.history[0]["events"] += [{"state": "queued", "reason": "requeued: lost"}] * declared
    seen.injections += filter(None, [fault])


def preempt(seen, count=1, status=None):
    rerun(seen, status=status)
    seen.submissions[0].request["preemptable"] = True
    seen.history[0]["preemptions"] = count


def give_up(seen, *faults, requeues=0):
    seen.history[0].update(outcome="failed", exit_status=255)
    seen.history[0]["events"] += [{"state": "queued", "reason": "requeued: node02"}] * requeues
    seen.injections += faults


def outcome(**fields):
    return lambda seen: seen.history[0].update(fields)


def intend(index, **fields):
    return lambda seen: vars(seen.submissions[index]).update(fields)


def ask(index, **fields):
    return lambda seen: seen.submissions[index].request.update(fields)


def change(asked, **fields):
    return lambda seen: seen.submissions[0].changes.append(Change(asked, fields))


def given(index, **words):
    return lambda seen: seen.runs[index].given.update(words)


def find(index, node="node01", **words):
    return lambda seen: seen.runs[index].disks[node].update(words)


def add(table, *rows):
    return lambda seen: getattr(seen, table).extend(rows)


def limit(*fields):
    return lambda seen: seen.site.limits.append(Limit(*fields))


def both(*breaches):
    return lambda seen: [breach(seen) for breach in breaches]


def cut_power_after(fault):
    return both(add("power", switch(15, "off")), add("injections", fault))


def lease(first, last):
    """Job c runs at another time."""
    return lambda seen: vars(seen.runs[2]).update(first=first, last=last)


def on_node01(seen):
    seen.submissions[2].request["queue"] = "default"
    seen.runs[2].nodes = ["node01"]


HEAD_DIES = Injection("head", "dies", "head", 20.1, 22)
BREACHES = {
    "ends_once": {
        "lost": lambda seen: seen.history.pop(),
        "doubled": add("history", job(5, "a")),
        "ended twice": lambda seen: seen.history[0]["events"].append(
            {"state": "done", "reason": ""}
        ),
        "renumbered": outcome(jobid=9),
        "made up": add("history", job(5, "e")),
    },
    "ends_truly": {
        "completed without running": lambda seen: seen.runs.pop(0),
        "completed though it failed": lambda seen: setattr(seen.runs[0], "status", 3),
        "timed out early": outcome(outcome="timeout"),
        "timed out though extended": both(
            outcome(outcome="timeout"), intend(0, needs_extension=True, is_extended=True)
        ),
        "deleted by nobody": outcome(outcome="deleted"),
        "failed though it did not": outcome(outcome="failed", exit_status=3),
        "pre-empted unasked": outcome(outcome="preempted"),
    },
    "survives_outages": {
        "for nothing": give_up,
        "for the switch": lambda seen: give_up(seen, Injection("switch", "away", "sw", 1, 50)),
        "for one dead node": lambda seen: give_up(seen, death("node01")),
        "for nodes that were sick at another time": lambda seen: give_up(
            seen, *[death("node02", 70)] * 4, requeues=3
        ),
        "before its requeues were used": lambda seen: give_up(
            seen, *[death("node02")] * 4, requeues=2
        ),
    },
    "runs_once": {
        "in silence": lambda seen: rerun(seen, declared=False, fault=death("node01")),
        "for no fault": lambda seen: rerun(seen, fault=death("node02")),
        "for the rack": lambda seen: rerun(seen, fault=Injection("kill", "rack", "rack", 12, 18)),
        "for a head that died later": lambda seen: rerun(seen, fault=replace(HEAD_DIES, began=22)),
        "thrice": both(
            lambda seen: rerun(seen, fault=replace(death("node01"), ended=28)),
            add("runs", run("a", "ann", ["node01"], 26, 27)),
            lambda seen: seen.history[0]["events"].append({"state": "", "reason": "requeued"}),
        ),
        "pre-empted in silence": lambda seen: preempt(seen, count=0),
        "pre-empted after its end": lambda seen: preempt(seen, status=0),
        "not pre-emptable": both(preempt, ask(0, preemptable=False)),
    },
    "serves_one": {
        "overlap": both(on_node01, lease(5, 11)),
        "within": both(on_node01, lease(32, 33)),
    },
    "keeps_power": {
        "cut": add("power", switch(15, "off")),
        "never on": lambda seen: seen.power.pop(0),
        "not on again": lambda seen: seen.power.pop(2),
        "lease released": add("power", switch(7, "off", "h")),
        "another node died": cut_power_after(death("node02")),
        "it died later": cut_power_after(death("node01", 41)),
        "the rack was back soon": cut_power_after(Injection("kill", "rack", "rack", 12, 14)),
        "it was only slow": cut_power_after(replace(death("node01"), detail="slow")),
    },
    "keeps_disks": {
        "erased": add("agent_events", switch(15, "erase")),
        "started anew": add("agent_events", switch(35, "kexec")),
    },
    "heals_nodes": {
        "left out": add("out_of_service", {"name": "node01", "status": "quarantined", "reason": ""})
    },
    "comes_to_rest": {
        "powered": lambda seen: seen.power.pop(),
        "in a VLAN": lambda seen: seen.vlan_events.pop(),
        "still runs": lease(5, 61),
        **{
            what: lambda seen, what=what: getattr(seen.rest, what).append("something")
            for what in vars(Rest())
        },
    },
    "hides_disks": {"mark": find(1, mark="ann,a"), "private image": find(0, image="s2")},
    "hides_keys": {
        "another user's under an entry image": find(0, keys="bob,x,y"),
        "none": lambda seen: seen.runs[1].disks["node01"].pop("keys"),
        "not those that it was given": find(1, keys="bob,x,y"),
        "one more": find(1, keys="bob,host-b,login-b,x"),
        "another run's login key": find(3, "node03", keys="bob,host-d,login-b"),
        "another run's host key": both(find(1, keys="bob,host-d,y"), given(1, host_key="host-d")),
    },
    "hides_consoles": {
        "another user's line": add("consoles", ConsoleLog("a", "node01", "ann", ["bob,b"])),
        "another run's line": add("consoles", ConsoleLog("b", "node01", "bob", ["bob,d"])),
        "another reader": add("consoles", ConsoleLog("b", "node01", "ann", [])),
    },
    "hides_vlans": {
        "left from before": add("vlan_events", move(3, "1b", 9), move(45, "1b", 0)),
        "joined by another port": add("vlan_events", move(33, "9a", 7), move(45, "9a", 0)),
        "attached late": lambda seen: seen.vlan_events[0].update(time=33),
        "detached early": lambda seen: seen.vlan_events[2].update(time=35),
        "split": lambda seen: seen.vlan_events[0].update(vlan=8),
        "never made": lambda seen: seen.vlan_events.clear(),
    },
    "runs_its_digest": {
        "a later version": find(1, image="s2"),
        "on one node of two": find(3, "node03", image="s2"),
        "none": lambda seen: seen.runs[1].disks["node01"].pop("image"),
        "another on record": lambda seen: seen.history[1].update(image_digest="d2"),
    },
    "runs_as_asked": {
        "as another user": given(0, uid="2"),
        "old environment": change(3, envs={"TAG": "1"}),
        "old size": change(3, nodes=2),
        "old queue": change(3, queue="narrow"),
        "not leased": change(3, queue="far"),
        "old condition": change(3, where="even"),
        "old walltime": change(3, walltime=6),
        "altered too late": change(15, envs={"TAG": "1"}),
        "roles swapped": given(3, server="node03", client="node02"),
        "on the wrong host": given(0, host="node01"),
    },
    "waits_as_asked": {
        "held": intend(0, holds=[Span(3, 12)]),
        "before its parent's end": ask(3, after_any=[2]),
        "after a success": ask(1, after_failure=[1]),
        "refused a start": both(ask(1, all_dependencies=[1]), intend(1, was_dep_fail=True)),
        "array": both(*(intend(index, array="x", array_limit=1) for index in (1, 3))),
    },
    "keeps_quotas": {
        "a project's nodes": limit("optics", "max_nodes", 2),
        "with a reservation": add("reservations", Reservation("bob", None, 1, Span(20, 33))),
        "jobs": limit("bob", "max_jobs", 1),
        "pre-emptable nodes": both(
            ask(3, preemptable=True), limit("bob", "max_preemptable_nodes", 1)
        ),
        "hours granted too late": lambda seen: setattr(seen.site.limits[-1], "asked", 33),
    },
}
EXCUSES = {
    "a rerun and a cut after a node's death": both(
        lambda seen: rerun(seen, fault=death("node01")), add("power", switch(15, "off"))
    ),
    "a rerun after the head's death": lambda seen: rerun(seen, fault=HEAD_DIES),
    "a rerun after a pre-emption": preempt,
    "a job that lost two nodes": both(
        lambda seen: rerun(seen, fault=death("node01")),
        lambda seen: give_up(seen, death("node01", 24)),
    ),
    "a job that met only sick nodes": lambda seen: give_up(
        seen, *[death("node02")] * 4, requeues=3
    ),
    "the user's own mark": find(0, mark="ann,z"),
    "the user's own system, left up": add("consoles", ConsoleLog("a", "node01", "ann", ["ann,z"])),
    "a change between two runs": both(preempt, change(21, envs={"TAG": "1"}), given(-1, tag="1")),
}


@pytest.mark.parametrize(
    ("rule", "breach"), [(rule.__name__, one) for rule in RULES for one in BREACHES[rule.__name__]]
)
def test_a_breach_is_found_by_its_rule_alone(seen, rule, breach):
    assert findings(seen) == {}
    BREACHES[rule][breach](seen)
    assert list(findings(seen)) == [rule]


@pytest.mark.parametrize("excuse", EXCUSES)
def test_what_the_manual_allows_is_no_violation(seen, excuse):
    EXCUSES[excuse](seen)
    assert findings(seen) == {}


def test_figures_count_a_change_only_if_a_run_followed_it(seen):
    both(change(3, queue="default"), change(15, envs={}))(seen)
    runs = figures.of(seen)["runs"]
    assert (runs["after qmove"], runs["after qalter"], runs["with roles"]) == (1, 0, 1)


def test_marks_tell_runs_apart_and_are_read_as_they_come(tmp_path):
    path = tmp_path / "marks"
    path.write_text("a 7 1.0 start n1 n2\na 8 1.5 start n3\na 7 2.0 disk n1 mark=x\na 8 3.0 en")
    marks = Marks(path)
    first = Run("a", ["n1", "n2"], 1, 2, disks={"n1": {"mark": "x"}})
    assert marks.runs() == [first, Run("a", ["n3"], 1.5, 1.5)]
    path.write_text(path.read_text() + "d 4\n")
    assert marks.runs("a") == [first, Run("a", ["n3"], 1.5, 3, 4)]
