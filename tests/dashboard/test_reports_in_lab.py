"""The views of leases, images and hardware, on a lab beside the real spalloc server."""

import json
import subprocess
from contextlib import closing

import pytest
from support.agent_lab import AgentLab
from support.allocators.spalloc import SpallocServer
from support.browser import chromium, go, opened, see
from support.lab import PROGRAMS

pytestmark = [pytest.mark.real, pytest.mark.xdist_group(__name__), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def allocator():
    with closing(SpallocServer()) as allocator:
        allocator.start()
        yield allocator


@pytest.fixture(scope="module")
def lab(allocator):
    provider = {"driver": allocator.driver, "poll_interval": "0.5s", **allocator.settings}
    settings = [f"system.providers.far={json.dumps(provider)}"]
    settings += ["scheduler.user_reservations.max_nodes=2"]
    flags = (f"--set={setting}" for setting in settings)
    with AgentLab(*flags, nodes=2, beside=allocator, dashboard=True) as lab:
        yield lab


@pytest.fixture(scope="module")
def page(allocator, lab, program):
    """The browser joins the allocator's network, where the dashboard listens."""
    enter = f"nsenter --target={allocator.namespace.pid} --net"
    launcher = lab.script(f'exec {enter} {program("chromium")} "$@"', "browser")
    url = (lab.folder / "run/dashboard.url").read_text().strip()
    options = {"timezone_id": "Asia/Kolkata", "permissions": ["clipboard-read", "clipboard-write"]}
    with chromium(launcher) as browser, opened(browser, url, **options) as page:
        yield page


def test_a_lease_is_seen_pending_active_and_lost(allocator, lab, page):
    go(page, "leases")
    see(page, ".empty", "Nothing is leased")
    far = {"name": "far", "state": "running", "provider": "far", "maxleased": 9}
    lab.queue_manager.add_queues([far])
    with allocator.crowded():
        jobid = lab.submit("sleep 600", queue="far", **allocator.possible)
        see(page, "td.state", "pending")
        assert page.locator("td.hosts").inner_text() == ""
    see(page, "td.state", "active")
    (host,) = lab.reach(jobid, "running")["location"]
    assert page.locator("td.hosts").inner_text() == host
    allocator.revoke()
    see(page, "td.state", "lost")
    see(page, "td.wide", "revoked by the admin")
    page.get_by_role("link", name=str(jobid), exact=True).click()
    see(page, ".verdict.bad", "revoked by the admin")


def test_only_public_images_are_listed_with_their_size_and_times(lab, page):
    for name in ("debian", "s3cret"):
        lab.add_image(name, size=1000)
    lab.run("cobaltlike", "images", "share", "debian", "--all")
    for jobid in [lab.submit(kernel=name) for name in ("debian", "s3cret")]:
        assert lab.reach(jobid)["outcome"] == "completed"
    go(page, "images")
    see(page, "tr:has-text('debian')", "write")
    _, record, version, size, *_ = page.locator("tr:has-text('debian') td").all_inner_texts()
    number, unit = size.split()
    assert (record, version) == ("works", "1")
    shown = float(number) * {"B": 1, "KiB": 1024}[unit]
    assert shown == pytest.approx(lab.images()["debian"]["size"], abs=52)
    for place in ("images", "queue", f"job/{jobid}", "node/node01", "node/node02", "timeline"):
        go(page, place)
        assert "s3cret" not in page.content()


def test_the_lines_to_copy_work_when_they_are_pasted(allocator, lab, page):
    lab.work.chmod(0o777)

    def paste(card, typed=""):
        command = page.locator(".card").filter(has_text=card).locator(".command")
        command.get_by_role("button").click()
        see(page, "button", "Copied")
        line = page.evaluate("navigator.clipboard.readText()")
        command.locator("code").click()
        assert page.evaluate("String(getSelection())") == line
        env = lab.env | {"PATH": f"{PROGRAMS}:{lab.env['PATH']}", "TZ": "America/Lima"}
        options = {"env": env, "input": typed, "text": True, "timeout": 120}
        as_user = allocator.namespace.enter("nobody", lab.work)
        subprocess.run([*as_user, "sh", "-c", line], check=True, **options)

    lab.system.set_attributes([{"name": "node02"}], {"attributes": {"cpu": "Ann's $big one"}})
    go(page, "hardware")
    kinds = page.get_by_label("Kind")
    kinds.select_option(kinds.locator("option", has_text="Ann").get_attribute("value"))
    see(page, ".command", "--where")
    paste("As a job", 'cat "$COBALT_NODEFILE" >got\n')
    assert (lab.work / "got").read_text() == "node02\n"

    lab.run("setres", "-n", "first", "-s", "now", "-d", "3h", "node02")
    page.locator("[name=time]").fill("90")
    page.keyboard.press("Enter")
    see(page, ".command", "+05:30' -d 1h30m")
    paste("As a reservation")
    fields = dict.fromkeys(["name", "start", "duration", "partitions"], "*")
    first, pasted = sorted(lab.scheduler.get_reservations([fields]), key=lambda one: one["start"])
    assert (pasted["partitions"], pasted["duration"]) == ("node02", 5400)
    assert 0 <= pasted["start"] - first["start"] - first["duration"] < 600
