"""Each rule can fail, and excuses no more than it should."""

import pytest

from chaos.checker import RULES, check
from chaos.evidence import Evidence, Injection, Rest, Run, Submission, read_runs


def job(jobid, key, **fields):
    ending = {"outcome": "completed", "exit_status": 0, "reason": "it exited"}
    events = [{"state": "queued", "reason": "submitted"}, {"state": "done", "reason": "done"}]
    return {"jobid": jobid, "jobname": key, "events": events, **ending, **fields}


def switch(time, event, node="node01"):
    return {"time": time, "node": node, "event": event}


@pytest.fixture
def seen():
    """Two jobs that had node01 in turn, and one that had a lease."""
    return Evidence(
        [Submission("a", 1), Submission("b", 2), Submission("c", 3)],
        [],
        [
            Run("a", ["node01"], 10, 20, 0),
            Run("b", ["node01"], 30, 40, 0),
            Run("c", ["h"], 5, 9, 0),
        ],
        [switch(1, "on"), switch(21, "off"), switch(22, "on"), switch(50, "off")],
        [job(1, "a"), job(2, "b"), job(3, "c")],
        Rest(),
        rested_at=60,
        agent_events=[switch(2, "erase"), switch(22.5, "erase"), switch(29, "kexec")],
    )


def rerun(seen, declared=True, harmed="node01"):
    seen.runs.insert(1, Run("a", ["node01"], 23, 25, 0))
    seen.history[0]["events"] += [{"state": "queued", "reason": "requeued: lost"}] * declared
    seen.injections.append(Injection("node", "dead", harmed, 12, 14))


def outcome(**fields):
    return lambda seen: seen.history[0].update(fields)


def cut_power_after(*fault):
    return lambda seen: (
        seen.power.append(switch(15, "off")),
        seen.injections.append(Injection(*fault)),
    )


BREACHES = {
    "ends_once": {
        "lost": lambda seen: seen.history.pop(),
        "doubled": lambda seen: seen.history.append(job(4, "a")),
        "ended twice": lambda seen: seen.history[0]["events"].append({"state": "done"}),
        "renumbered": outcome(jobid=9),
        "made up": lambda seen: seen.history.append(job(4, "d")),
    },
    "ends_truly": {
        "completed without running": lambda seen: seen.runs.pop(),
        "completed though it failed": lambda seen: setattr(seen.runs[0], "status", 3),
        "timed out early": outcome(outcome="timeout"),
        "deleted by nobody": outcome(outcome="deleted"),
        "failed though it did not": outcome(outcome="failed", exit_status=3),
        "blames a sound node": outcome(outcome="failed", exit_status=255, reason="node01 died"),
    },
    "runs_once": {
        "in silence": lambda seen: rerun(seen, declared=False),
        "for no fault": lambda seen: rerun(seen, harmed="node02"),
        "thrice": lambda seen: (rerun(seen), seen.runs.append(Run("a", ["node01"], 26, 27, 0))),
    },
    "serves_one": {
        "overlap": lambda seen: vars(seen.runs[2]).update(nodes=["node01"], last=11),
        "within": lambda seen: vars(seen.runs[2]).update(nodes=["node01"], first=32, last=33),
    },
    "keeps_power": {
        "cut": lambda seen: seen.power.append(switch(15, "off")),
        "never on": lambda seen: seen.power.pop(0),
        "not on again": lambda seen: seen.power.pop(2),
        "lease released": lambda seen: seen.power.append(switch(7, "off", "h")),
        "another node died": cut_power_after("node", "dead", "node02", 12, 14),
        "it died later": cut_power_after("node", "dead", "node01", 41, 42),
        "the rack was back soon": cut_power_after("kill", "rack", "rack", 12, 14),
        "it was only slow": cut_power_after("node", "slow", "node01", 12, 14),
    },
    "keeps_disks": {
        "erased": lambda seen: seen.agent_events.append(switch(15, "erase")),
        "started anew": lambda seen: seen.agent_events.append(switch(35, "kexec")),
    },
    "comes_to_rest": {
        "powered": lambda seen: seen.power.pop(),
        "still runs": lambda seen: setattr(seen.runs[2], "last", 61),
        **{
            what: lambda seen, what=what: getattr(seen.rest, what).append("something")
            for what in vars(Rest())
        },
    },
}


@pytest.mark.parametrize(
    ("rule", "breach"), [(rule.__name__, one) for rule in RULES for one in BREACHES[rule.__name__]]
)
def test_a_breach_is_found_by_its_rule_alone(seen, rule, breach):
    assert check(seen) == {}
    BREACHES[rule][breach](seen)
    assert list(check(seen)) == [rule]


def test_a_node_that_was_made_to_die_excuses_the_cut_and_a_declared_rerun(seen):
    rerun(seen)
    seen.power.append(switch(15, "off"))
    assert check(seen) == {}


def test_a_rack_that_was_gone_excuses_no_rerun(seen):
    rerun(seen, harmed="node02")
    seen.injections.append(Injection("kill", "rack", "rack", 12, 18))
    assert "runs_once" in check(seen)


def test_marks_tell_runs_apart(tmp_path):
    marks = "a 7 1.0 start n1 n2\na 8 1.5 start n3\na 7 2.0 beat\na 8 3.0 end 4\n"
    (tmp_path / "marks").write_text(marks)
    expected = [Run("a", ["n1", "n2"], 1, 2), Run("a", ["n3"], 1.5, 3, 4)]
    assert read_runs(tmp_path / "marks") == expected
