"""A daemon that is stopped still has its socket, and must count as down all the same."""

import json
import os
import re
import signal
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import pytest
from support.lab import eventually

from cobaltlike.dashboard.daemon_monitor import HEALTH_PERIOD_S
from cobaltlike.model.health import FORKER_TIMEOUT_S, HEALTH_TIMEOUT_S

#: The bound that the manual gives.
NOTICED_S = 15


@contextmanager
def stopped(lab, names):
    pids = list(map(lab.pid, names))
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def fetch(lab, path):
    url = (lab.folder / "run/dashboard.url").read_text().strip() + path
    return build_opener(ProxyHandler({})).open(url, timeout=60)


def down_in_metrics(lab):
    with fetch(lab, "metrics") as reply:
        return set(re.findall(r'daemon_up\{daemon="(.*)"\} 0', reply.read().decode()))


def down_on_page(lab):
    with fetch(lab, "events") as stream:
        event = next(line for line in stream if line.startswith(b"data: "))
    rows = json.loads(event.removeprefix(b"data: "))["rows"]
    return {name for table, name, row in rows if table == "daemons" and not row["live"]}


def down_in_status(lab):
    reports = json.loads(lab.run("cobaltlike", "status", "--json", check=False).stdout)
    return {report["daemon"] for report in reports if report["health"] == "down"}


OTHERS = ["system", "queue-manager", "scheduler", "service-location", "image-store", "console"]


@pytest.mark.real
@pytest.mark.parametrize(
    "names",
    [["forker", "scheduler"], pytest.param(OTHERS, marks=pytest.mark.slow)],
    ids=" ".join,
)
def test_a_stopped_daemon_is_down_everywhere_and_comes_back(make_lab, names):
    lab = make_lab(nodes=1, dashboard=True, agent=names is OTHERS, console=names is OTHERS)
    eventually(lambda: down_in_metrics(lab) == set())
    with stopped(lab, names):
        assert down_in_status(lab) == set(names)
        eventually(lambda: down_in_metrics(lab) == down_on_page(lab) == set(names))
        if "forker" in names:
            assert lab.system.check_forker() is False
    eventually(lambda: down_in_metrics(lab) == down_on_page(lab) == down_in_status(lab) == set())


def test_the_polls_notice_within_the_stated_time():
    assert HEALTH_PERIOD_S + max(HEALTH_TIMEOUT_S, FORKER_TIMEOUT_S) < NOTICED_S
