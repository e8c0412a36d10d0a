"""The manual, the code and the tests have the same limits.

A limit's test is marked `limit("the row's words", "module.CONSTANT")`.
"""

import ast
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
from support.limits import PAGE, rows

ROOT = Path(__file__).parents[2]
#: Constants that are named like limits, and have no row.
NOT_LISTED = {
    "bounds a setting, and is on that setting's page": [
        "providers.htcondor.MAX_TIMEOUT_S",
        "providers.spalloc.MAX_TIMEOUT_S",
    ],
    "is a matter between our own processes": [
        "agent.head._MAX_REPLY",
        "agent.image_file.MAX_FRAME",
        "component.store.feed.KEPT_DELETIONS",
        "component.store.feed.MAX_WAIT_S",
        "model.job_timeline.MAX_TIMELINES",
        "system.state.KEPT_REAPED",
        "system.execution.forker_client.MAX_LENGTH",
    ],
    "follows from one that is listed": [
        "agent.image_root.root_folder._MAX_LINKS",
        "agent.image_root.root_folder._MAX_PATH",
        "component.rpc.xmlrpc._MAX_ELEMENT_DEPTH",
        "simulator.swf._MAX_BYTES",
    ],
    "is far more than a token, so what it cuts is refused as none": ["client._keyring._MAX_BYTES"],
    "bounds our own work or layout, and refuses nothing": [
        "agent.lldp._MAX_NAME",
        "agent.loop._MAX_DETAIL",
        "cli.common.live_view._MAX_COLUMN",
        "cli.jobs.sweep._MAX_COLUMNS",
        "dashboard.nodes.KEPT_PHASES",
        "drivers.probe.banner._MAX_BYTES",
        "forker.pool.MAX_IDLE",
        "system.agents.reports._MAX_DETAIL",
        "system.agents.reports._MAX_DISK_ID",
        "planner.backfill.MAX_PROMISES",
        "planner.usage_history.KEPT_RUNS",
        "sweep._run._MAX_CHECKS",
        "system.leases.worker_client._MAX_WORDS",
        "system.images.stats.KEPT_TIMES",
    ],
}


@pytest.fixture(scope="module")
def marks():
    texts = (path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    calls = (
        call for text in texts for call in re.findall(r'mark\.limit\((\s*"[^()]*")[,\s]*\)', text)
    )
    return [ast.literal_eval(f"[{call}]") for call in calls]


def test_every_row_has_a_test_and_every_test_a_row(marks):
    assert {what for what, *_ in marks} == rows().keys()


def test_no_row_is_passed_over():
    tables = re.findall(r"(?ms)^What  .*?^=[= ]+\n(.*?)^=", PAGE.read_text())
    assert sum(table.count("\n") for table in tables) == len(rows())


def test_the_page_has_the_codes_figures(marks):
    for what, *constants in marks:
        for constant in constants:
            assert resolve_name(f"cobaltlike.{constant}") == rows()[what], what


def test_every_limit_in_the_code_is_on_the_page(marks):
    package = ROOT / "cobaltlike"
    in_code = {
        ".".join([*path.relative_to(package).with_suffix("").parts, name])
        for path in package.rglob("*.py")
        for name in re.findall(r"(?m)^ *(_?MAX_\w+|KEPT_\w+) = ", path.read_text())
    }
    known = {name for _, *names in marks for name in names}.union(*NOT_LISTED.values())
    assert in_code - known == set(), "give each a row in docs/limits.rst, and a test"
