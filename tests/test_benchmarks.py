"""The benchmarks that reach into the scheduler still fit it. Nothing here is timed."""

import subprocess
import sys

import pytest

SMALL_CASES = {
    "reservations": "from benchmarks.stalls import _upkeep; print(_upkeep(2).making_ms > 0)",
    "why": "from benchmarks.stalls import _why_ms; print(_why_ms(2, 40, {}) > 0)",
    "planning": """
import pathlib, sys
from benchmarks.planning import busy_state, one_pass
print(bool(one_pass(busy_state(pathlib.Path(sys.argv[1]), 1000, 1000))))
""",
}


def python(root, *arguments):
    """In a process of its own, since the cases replace the clock of the whole process."""
    return subprocess.check_output([sys.executable, *arguments], cwd=root, text=True)


def test_every_case_can_be_imported(pytestconfig):
    assert "node_down" in python(pytestconfig.rootpath, "-m", "benchmarks", "--help")


@pytest.mark.parametrize("case", SMALL_CASES)
def test_a_small_case_runs(case, pytestconfig, tmp_path):
    assert python(pytestconfig.rootpath, "-c", SMALL_CASES[case], tmp_path) == "True\n"
