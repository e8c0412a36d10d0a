"""Managed images on a large rack with faulty nodes, for several users."""

import os
import random

import pytest
from support.agent_lab import AgentLab
from support.lab import eventually

USERS = ("daemon", "nobody", "bin")


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_200_jobs_of_three_users_succeed_on_100_nodes_of_which_10_are_faulty():
    deadlines = [f"--set=system.pools.default.{key}_timeout=20" for key in ("build", "boot")]
    dice = random.Random(1)
    ailments = ["dead", "no-callback", "power-ignored", "no-disk", "read-only", "io-error"]
    ailments += ["dead", "read-only", "slow", "discard-ignored"]
    with AgentLab(*deadlines, nodes=100) as lab:
        faulty = dict(zip(dice.sample(sorted(lab.phases()), 10), ailments, strict=True))
        for name, ailment in faulty.items():
            lab.fault(name, ailment)
        for user in USERS:
            lab.add_image(f"of-{user}", user)
        for user in dice.choices(USERS, k=200):
            lab.submit_as(user, nodes=dice.randint(1, 8), kernel=f"of-{user}")
        eventually(lambda: not lab.queue_manager.get_jobs([{}]), within_s=800)
        ended = lab.queue_manager.get_history([{"exit_status": "*"}], 999)
        assert ended == [{"exit_status": 0}] * 200
        usable = ("slow", "discard-ignored")
        assert lab.quarantined() == {name for name, one in faulty.items() if one not in usable}
