"""A lab's dashboard, in Chromium and over plain HTTP."""

import http.client
import os
import re
import signal
import subprocess
import time
import xmlrpc.client
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from support.browser import go, opened, see
from support.lab import Lab, eventually

from cobaltlike.admin.install import SHIPPED

pytestmark = pytest.mark.real

HTML = "<img src=x onerror=alert(1)>[red]"


@pytest.fixture(scope="module")
def lab():
    lab = Lab(dashboard=True)
    try:
        lab.start()
        yield lab
    finally:
        lab.close()


def url(lab):
    return (lab.folder / "run/dashboard.url").read_text().strip()


@pytest.fixture
def page(browser, lab):
    with opened(browser, url(lab)) as page:
        yield page


def get(lab, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url(lab)).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def ail(lab, nodes, ailment):
    lab.run("cobaltlike", "lab", "fault", lab.folder, nodes, ailment)


def test_a_job_is_seen_to_build_run_and_end(lab, page):
    os.kill(rack := lab.pid("rack"), signal.SIGSTOP)  # The build lasts until we have seen it.
    try:
        jobid = lab.submit("until [ -e go ]; do sleep 0.1; done; exit 3", nodes=4, jobname="mine")
        see(page, ".cell[data-state=building]", str(jobid))
    finally:
        os.kill(rack, signal.SIGCONT)
    see(page, ".cell[data-state=running]", str(jobid))
    waiter = lab.submit(jobname="next")
    see(page, ".list li", f"Waits for job {jobid} to end")
    go(page, "timeline")
    see(page, ".bar.running:has(.build)", f"{jobid} mine")
    page.locator(f".bar.planned[href$='/{waiter}']").wait_for(state="attached")
    go(page, "queue")
    see(page, "tr", "starts ~")
    page.keyboard.press("/")
    page.keyboard.type("mine")
    assert page.locator("td.lead").all_inner_texts() == [f"{jobid} mine"]
    page.locator("td.lead a").press("Enter")
    see(page, ".steps [aria-current]", "Run")
    (lab.work / "go").touch()
    see(page, ".steps .bad", "Run")
    see(page, ".events .fault", "the script exited with status 3")
    page.get_by_role("link", name="node01").click()
    see(page, ".events", f"default for job {jobid}")
    lab.reach(waiter)


def test_a_faulty_node_is_seen_quarantined_and_then_well(lab, page):
    ail(lab, "node02", "power-ignored")
    jobid = lab.submit(nodes=4)
    see(page, ".cell[data-state=quarantined]", "node02")
    see(page, ".sick", "pdu1:2 took the command")
    go(page, "timeline")
    see(page, ".bar.out", "quarantined")
    go(page, "")
    failed = 'cobaltlike_power_failures_total{controller="pdu1"} 0.0'
    eventually(lambda: failed not in get(lab, "/metrics")[1])
    assert failed[:-3] in get(lab, "/metrics")[1]
    status = lab.run("cobaltlike", "status", check=False)
    assert status.returncode == 1 and "1 node quarantined" in status.stdout
    lab.run("qdel", jobid, check=False)
    ail(lab, "node02", "none")
    see(page, ".cell[data-state=free]", "node02")


@pytest.mark.parametrize(
    ("name", "alert", "code"),
    [
        ("queue-manager", "queue-manager has been down", 2),
        ("dashboard", "cannot be reached", 1),
        ("forker", "forker has been down", 2),
    ],
)
def test_the_page_says_that_a_daemon_is_down_and_recovers(lab, page, name, alert, code):
    go(page, "queue")
    os.kill(supervisor := lab.pid("lab"), signal.SIGSTOP)  # Or it would restart it at once.
    try:
        os.kill(lab.pid(name), signal.SIGKILL)
        see(page, "#alerts", alert)
        assert page.locator("main.stale").count() == (name != "forker")
        status = lab.run("cobaltlike", "status", check=False)
        assert status.returncode == code and re.search(f"{name} +down", status.stdout)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    see(page, "#pulse", "Live")
    jobid = lab.submit(jobname="afterwards", user_hold=True)
    see(page, "main:not(.stale) tr", f"{jobid} afterwards")
    lab.run("qdel", jobid)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "alert"), [("forker", "forker has been down"), ("dashboard", "cannot be reached")]
)
def test_the_page_says_that_a_daemon_hangs(lab, page, name, alert):
    os.kill(pid := lab.pid(name), signal.SIGSTOP)
    try:
        page.locator("#alerts", has_text=alert).wait_for(timeout=15_000)
        assert page.locator("#pulse").inner_text() != "Live"
    finally:
        os.kill(pid, signal.SIGCONT)
    see(page, "#pulse.good", "Live")


def test_html_and_escapes_are_shown_as_text(lab, page):
    with pytest.raises(xmlrpc.client.Fault, match="not one plain line"):
        lab.submit(jobname="\x9b2J")
    jobid = lab.submit(jobname=HTML, user_hold=True)
    lab.system.nodes_down(["node04"], None, f"{HTML}\x9b2J")
    see(page, ".sick", f"{HTML}\\x9b2J")
    for place, selector in {"queue": "td", f"job/{jobid}": "h1", "node/node04": ".verdict"}.items():
        go(page, place)
        see(page, selector, HTML)
        assert page.locator("main img").count() == 0
    top = lab.run("cobaltlike", "top").stdout
    assert f"{HTML}\\x9b2J" in top and f"{jobid}  {HTML[:20]}" in top and "\x9b" not in top
    lab.run("qdel", jobid)
    lab.system.nodes_up(["node04"])


def test_no_view_is_wider_than_a_phone(lab, page):
    jobid = lab.submit(jobname="wide" * 25, user_hold=True)
    see(page, ".list li", "wide")
    for width in (701, 1001):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.set_viewport_size({"width": 360, "height": 700})
    for title in [*page.locator("nav a").all_inner_texts()[1:], "Racks"]:
        page.get_by_role("link", name=title, exact=True).press("Enter")
        see(page, "nav [aria-current]", title)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("link", name=f"{jobid} wide").press("Enter")
    see(page, "h1", "wide")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    lab.run("qdel", jobid)


def test_a_tab_that_comes_back_is_not_live_until_it_has_news(lab, page):
    show = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(show, True)
    os.kill(dashboard := lab.pid("dashboard"), signal.SIGSTOP)
    try:
        page.evaluate(show, False)
        see(page, "#pulse", "Connecting")
        assert page.locator("main.stale").count() == 1
    finally:
        os.kill(dashboard, signal.SIGCONT)
    see(page, "#pulse", "Live")


def test_it_is_read_only_and_for_its_own_names(lab):
    assert get(lab, "/")[0] == get(lab, "/", Host="localhost:1")[0] == 200
    assert get(lab, "/", "POST")[0] == 405
    assert get(lab, "/../web.py")[0] == 404
    for path in ("/", "/events", "/metrics"):
        assert get(lab, path, Host="other.example")[0] == 403


def test_promtool_accepts_the_metrics_and_the_rules(lab, program):
    eventually(lambda: "cobaltlike_scheduling_enabled" in get(lab, "/metrics")[1])
    metrics, rules = get(lab, "/metrics")[1], SHIPPED / "cobaltlike/alerts.yaml"
    assert 'cobaltlike_daemon_up{daemon="forker"} 1.0' in metrics
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics.encode(), check=True)
    subprocess.run([program("promtool"), "check", "rules", rules], check=True)


def test_it_reloads(lab):
    lab.run(
        "cobaltlike", "serve", "dashboard", "--reload", "--config", lab.folder / "cobaltlike.yaml"
    )
    assert get(lab, "/")[0] == 200


@pytest.mark.slow
def test_a_thousand_nodes_and_ten_thousand_jobs(browser, make_lab):
    lab = make_lab(nodes=1000, dashboard=True)
    lab.scheduler.add_reservations(
        [
            {
                "name": "big",
                "users": "nobody",
                "nodecount": 900,
                "start": time.time(),
                "duration": 900,
            }
        ]
    )
    lab.reach(lab.submit("sleep 600", nodes=100, walltime=10), "running")
    for batch in range(10):
        lab.submit(nodes=10 * batch + 5, walltime=30, array="1-1000", jobname=f"batch{batch}")
    with opened(browser, url(lab)) as page:
        see(page, ".tile", "10,000")
        assert page.locator(".square").count() == 1000
        page.locator(".square").first.press("ArrowRight")
        assert page.locator(".square:focus").get_attribute("href") == "#/node/node02"
        go(page, "timeline")
        page.locator(".bar.planned").first.wait_for(state="attached")
        go(page, "queue")
        page.get_by_role("searchbox").fill("batch9")
        see(page, ".pager", "1 to 100 of 1,000")
        see(page, "td", "Waits behind more than 500 other jobs")
        assert page.locator("tbody tr").count() == 100
