"""Short campaigns. The long one is scripts/chaos."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


def campaign(arguments):
    done = subprocess.run(
        [sys.executable, "-m", "chaos", *arguments.split()],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["violations"])
    return report


def test_a_short_campaign_breaks_no_rule():
    report = campaign("--seed 1 --jobs 80 --faults 40")
    assert report["violations"] == {}
    assert report["jobs"] >= 80
    assert report["agent"].keys() == {"erase", "kexec"}
    assert sum(report["kinds"].values()) >= 40


def test_a_queue_manager_that_forgets_submit_keys_is_caught():
    plant = "--only drop:add_jobs --plant forget-submit-keys"
    report = campaign(f"--seed 4 --jobs 1 --faults 3 {plant}")
    assert "ends_once" in report["violations"]


@pytest.mark.slow
def test_a_system_daemon_that_cuts_the_power_under_jobs_is_caught():
    report = campaign("--seed 4 --jobs 3 --faults 1 --only drop:start --plant cut-power-at-launch")
    assert "keeps_power" in report["violations"]
