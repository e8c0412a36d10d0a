"""Each rule, and each part of one, finds a bug that is planted in the real daemons or the agent."""

import re

import pytest

from chaos.plants import BUGS
from chaos.test_campaign import campaign

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800)]


def case(rule, finding, jobs=20, faults=0, only="", nodes=18):
    size = f"--jobs {jobs} --faults {faults} --nodes {nodes}"
    return rule, finding, f"{size} --only {only}" if only else size


CASES = {
    "forget-submit-keys": case("ends_once", "ended as", 1, 2, "drop:add_jobs"),
    "cut-power-at-launch": case("keeps_power", "without power", 3),
    "erase-nothing": case("hides_disks", "found the mark", 30),
    "skip-erases": case("hides_keys", "found the keys of", 40),
    "reuse-keys": case("hides_keys", "found a key of", 8),
    "keep-last-login-key": case("hides_keys", "just its own keys"),
    "show-every-console-part": case("hides_consoles", "has the line"),
    "hand-over-consoles-early": case("hides_consoles", "has the line", 60),
    "take-all-for-one-console-user": case("hides_consoles", "could read", 30),
    "share-vlans": case("hides_vlans", "should have had", 12),
    "leave-ports-in-vlans": case("hides_vlans", "was in VLAN", 30),
    "write-the-latest-version": case("runs_its_digest", "ran the digest", 40),
    "lose-altered-sizes": case("runs_as_asked", "had the node count"),
    "lose-moves": case("runs_as_asked", "one of queue"),
    "ignore-holds": case("waits_as_asked", "while it was held", 12),
    "ignore-dependencies": case("waits_as_asked", "was not met"),
    "ignore-array-limits": case("waits_as_asked", "at once"),
    "lose-extensions": case("ends_truly", "is timeout", 8),
    "never-requeue": case("survives_outages", "given up", 10, 2, "head"),
    "never-retest": case("heals_nodes", "still quarantined", 10, 2, "erase:io-error"),
    "ignore-max-nodes": case("keeps_quotas", "max_nodes", 30),
    "ignore-max-preemptable-nodes": case("keeps_quotas", "max_preemptable_nodes", 40, nodes=48),
    "ignore-node-hours": case("keeps_quotas", "node_hours", 25),
    "ignore-max-jobs": case("keeps_quotas", "max_jobs", 60),
}


def test_every_plant_has_a_case():
    assert CASES.keys() == BUGS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("plant", CASES)
def test_a_planted_bug_is_caught(plant):
    """A short campaign may never meet the bug, since the seed does not fix the timing."""
    rule, finding, size = CASES[plant]
    reports = (campaign(f"--seed {seed} --plant {plant} {size}") for seed in range(1, 6))
    lines = (line for report in reports for line in report["violations"].get(rule, ()))
    assert any(re.search(finding, line) for line in lines)
