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
    report = campaign("--seed 1 --jobs 12 --faults 40 --nodes 18")
    assert report["violations"] == {}
    assert report["jobs"] >= 12
    assert report["faults"] >= 40
    assert len(report["counted"]) >= 5
