"""The racks, the timeline, the queue and a node's page, in Chromium on a fake clock."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from support.browser import go, see

from cobaltlike.model.reservations import Reservation

pytestmark = pytest.mark.real

HOUR = 3600
ARE_WHOLE = "all => all.every((one) => one.scrollWidth <= one.clientWidth)"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def found(page, words):
    page.get_by_role("searchbox").fill(words)
    return [int(text) for text in texts(page, "td.lead b")]


def reserve(world, name, starts_in, duration, **fields):
    spec = {"name": name, "start": world.clock.seconds() + starts_in, "duration": duration}
    world.scheduler.add_reservations([spec | {"users": "bob", "nodecount": 2} | fields])


def test_a_node_lists_the_job_that_it_failed_in_and_who_took_it_down(world, look_at):
    world.rack.faults["n1"] = "no-callback"
    jobid = world.submit(2, jobname="unlucky")
    assert "n1" not in world.reach(jobid, "done")["location"]
    world.system.nodes_down(["n4"], None, "bad fan")
    world.wait(120)
    world.system.nodes_up(["n4"])
    world.restart("system")
    page = look_at(world)
    go(page, "node/n1")
    see(page, "tr", f"{jobid} unlucky")
    assert texts(page, "td.state") == ["node failed"]
    assert texts(page, "td.wide") == ["Did not finish build-default within 5m"]
    go(page, "node/n4")
    see(page, ".events", "bad fan")
    up, down = texts(page, ".card:has(h2:text-is('History')) li")[:2]
    assert re.search(r"\d\d:\d\d:\d\d\s+down\s+.*by root: bad fan", down)
    assert re.search(r"\d\d:\d\d:\d\d\s+up\s+put in service by root", up)


def test_a_nodes_history_says_that_it_loads_or_why_it_cannot(world, look_at):
    page, waiting = look_at(world), []
    page.route("**/history/n1", lambda route: waiting.append(route), times=1)
    with page.expect_request("**/history/n1"):
        go(page, "node/n1")
    assert texts(page, ".empty strong") == ["Loading…"]
    waiting[0].fulfill(status=503, body="system is away")
    see(page, ".empty", "System is away")
    world.system.nodes_down(["n1"], None, "bad fan")
    page.catch_up()
    see(page, ".events", "bad fan")


def test_a_node_that_is_taken_down_under_a_job_is_going_out_of_service(world, look_at):
    world.reach(jobid := world.submit(1, seconds=500), "running")
    world.system.nodes_down(["n1"], None, "bad fan")
    page = look_at(world)
    assert re.search(r"n1\s+going out of service\s+.*bad fan", texts(page, ".sick li")[0])
    assert "bad fan" in texts(page, ".cell[data-state=draining]")[0]
    go(page, "timeline")
    run, out = (page.locator(f".bar.{kind}").bounding_box() for kind in ("running", "out"))
    assert out["x"] == pytest.approx(run["x"] + run["width"], abs=2)
    go(page, "node/n1")
    see(page, ".verdict", f"It goes out of service when job {jobid} has ended.")
    world.reach(jobid, "done")
    page.catch_up()
    assert texts(page, ".heading .badge") == ["down"]


def test_a_deploys_steps_are_shown_and_standby_and_erase_are_not_called_free(make_world, look_at):
    world = make_world(nodes=1, settings="agent: {}")
    world.image_store.shared.add(world.image_store.add("debian").name)
    world.image_store.shared.add(world.image_store.add("fedora").name)
    world.agents.seconds |= dict.fromkeys(world.agents.seconds, 40)
    world.reach(world.submit(kernel="debian"), "done")
    world.until(lambda: world.node("n1")["phase"] == "standby")
    page = look_at(world)
    assert texts(page, ".cell[data-state=standby] .doing") == ["standby"]
    jobid = world.submit(kernel="fedora")
    world.until(lambda: re.search(r"writing.*[1-9]\d%", world.node("n1")["reason"]))
    page.catch_up()
    assert texts(page, ".doing") == ["writing"]
    go(page, "node/n1")
    assert texts(page, ".steps [aria-current] b") == ["Write"]
    assert texts(page, ".steps .ahead b") == ["Configure", "Boot"]
    assert re.fullmatch(r"n1 is writing image fedora@1: \d\d%", texts(page, ".deploy .note")[0])
    done = page.locator(".steps [aria-current]").get_attribute("style")
    percent = int(texts(page, ".deploy .note")[0][-3:-1])
    assert float(re.findall(r"[\d.]+", done)[0]) == pytest.approx(percent)
    world.reach(jobid, "done")
    world.until(lambda: "erasing" in world.node("n1")["reason"])
    go(page, "")
    page.catch_up()
    assert texts(page, ".doing") == ["erasing"]


def test_a_waiting_job_keeps_its_reason_and_is_found_by_qstats_words(make_world, look_at):
    world = make_world(nodes=0)
    world.add_nodes([f"node{number:02}" for number in range(1, 10)])
    world.queue_manager.set_queues([{"name": "default"}], {"maxrunning": 1})
    world.reach(first := world.submit(by="bob", seconds=10), "done")
    world.reach(running := world.submit(8, seconds=1000), "running")
    held, limited = world.submit(user_hold=True), world.submit()
    child = world.submit(all_dependencies=[first, running])
    world.reach(starting := world.submit(by="bob"), "starting")
    world.called_by("alice").set_jobs([{"jobid": held}, {"jobid": child}], {"walltime": 30})
    page = look_at(world)
    go(page, "queue")
    assert texts(page, "td.wide")[-2:] == ["Held by alice", f"Waits for job {running}"]
    assert "node05" not in page.locator("table").inner_text()
    assert found(page, "node05") == [running]
    assert found(page, "starting") == found(page, "building bob") == [starting]
    assert found(page, "hold") == [limited, held, child]
    assert found(page, "maxrun_hold") == [limited] and found(page, "dep_hold") == [child]
    assert found(page, "node10") == []


def test_maxrun_hold_finds_the_jobs_that_qstat_calls_so(make_world, look_at):
    world = make_world(settings="providers: {far: {}}")
    far = {"name": "far", "state": "running", "provider": "far", "maxleased": 4, "maxrunning": 1}
    world.queue_manager.add_queues([far])
    world.queue_manager.set_queues([{"name": "default"}], {"maxusernodes": 1})
    world.submit(seconds=1000, array="1-3%1", by="bob")
    for queue in ("far", "default"):
        world.reach(world.submit(seconds=1000, queue=queue), "running")
        world.submit(queue=queue)
    held = world.queue_manager.get_jobs([{"state": "maxrun_hold", "jobid": "*"}])
    page = look_at(world)
    go(page, "queue")
    assert len(held) == 3 and set(found(page, "maxrun_hold")) == {job["jobid"] for job in held}


def test_text_in_an_address_is_not_offered_as_a_command(world, look_at):
    page = look_at(world)
    go(page, "job/7")
    assert texts(page, "code") == ["cobaltlike history 7"]
    go(page, "job/7;reboot")
    assert texts(page, ".empty strong") == ["There is no such job"] and texts(page, "code") == []


def test_an_hourly_reservation_is_drawn_on_any_day_and_the_zoom_stays_there(world, look_at):
    reserve(world, "hourly", HOUR - world.clock.seconds() % HOUR + 1200, 600, cycle=HOUR)
    page = look_at(world, timezone_id="UTC")
    go(page, "timeline")
    today = datetime.fromtimestamp(world.clock.seconds(), UTC)
    for day in (today + timedelta(days=2), today + timedelta(days=400)):
        page.get_by_label("Go to a day").fill(f"{day:%Y-%m-%d}")
        assert page.locator(".bar.booked").count() == 24
    date = f"{day:%a, %b} {day.day}"
    press(page, "1h")
    assert texts(page, ".ruler h2") == [f"{date}, 11:30 to 12:30"]
    press(page, "Later")
    press(page, "3h")
    assert texts(page, ".ruler h2") == [f"{date}, 11:00 to 14:00"]
    page.get_by_label("Go to a day").focus()
    while not page.locator(".bar:focus").count():
        page.keyboard.press("Tab")
    see(page, ".details", f"{date}, 11:20 to 11:30")
    press(page, "Now")
    assert page.locator(".now").count() == 1


def test_the_page_and_the_scheduler_agree_on_windows_when_the_clocks_change(world, look_at):
    page = look_at(world, timezone_id="Asia/Tokyo")
    script = """async ([row, from, to]) =>
        (await import("./reservations.js")).windowsOf(row, from, to)"""
    for zone in ("Europe/Stockholm", "America/St_Johns", "Australia/Lord_Howe", "UTC"):
        for hour, cycle_s in ((1, 24 * HOUR), (2, 24 * HOUR), (2, 168 * HOUR), (2, 25 * HOUR)):
            start = datetime(2030, 1, 6, hour, 15, tzinfo=ZoneInfo(zone)).timestamp()
            row = {"start": start, "duration_s": HOUR, "cycle_s": cycle_s, "zone": zone}
            after = start + 1000 * HOUR
            windows = list(islice(Reservation(name="r", res_id=1, **row).windows(after), 330))
            assert page.evaluate(script, [row, after, windows[-1].end]) == list(map(list, windows))


def test_120_nodes_have_names_and_a_tap_gives_a_jobs_details(make_world, look_at):
    world = make_world(nodes=0)
    world.add_nodes(names := [f"compute-{number:03}" for number in range(120)])
    world.reach(jobid := world.submit(3, seconds=1000, jobname="long-" * 12), "running")
    page = look_at(world, **PHONE)
    go(page, "queue")
    assert page.locator("td.lead").evaluate_all(ARE_WHOLE)
    go(page, "timeline")
    assert texts(page, ".names a") == names and page.locator(".names a").evaluate_all(ARE_WHOLE)
    page.locator(".bar.running").tap()
    assert "on compute-000\N{EN DASH}002" in texts(page, ".details")[0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator(".details a").tap()
    see(page, "h1", f"Job {jobid}")


def test_preemptable_jobs_are_drawn_apart_and_a_preempted_run_has_not_failed(world, look_at):
    world.reach(filler := world.submit(4, seconds=1000, preemptable=True, by="bob"), "running")
    page = look_at(world, **PHONE)
    assert texts(page, ".cell.preemptable .doing") == ["pre-emptable"] * 4
    assert page.locator(".doing").evaluate_all(ARE_WHOLE)
    go(page, "queue")
    name, state = (page.locator(f"td.{kind}").bounding_box() for kind in ("lead", "state"))
    assert name["y"] == state["y"]
    go(page, "timeline")
    assert page.locator(".bar.running.preemptable").count() == 1
    world.reach(world.submit(4), "running")
    page.catch_up()
    press(page, "1h")
    assert page.locator(".bar.preempted").get_attribute("href") == f"#/job/{filler}"
    assert page.locator(".bar.bad, .bar.running.preemptable").count() == 0


def test_the_focus_and_the_scroll_position_stay(world, look_at):
    world.reach(first := world.submit(4, seconds=100), "running")
    jobids = [world.submit(user_hold=True) for _ in range(50)]
    page = look_at(world)
    go(page, "queue")
    link = page.locator(f"a[href='#/job/{jobids[40]}']")
    link.focus()
    world.reach(first, "done")
    page.catch_up()
    assert page.locator("tbody tr").count() == 50 and texts(page, "a:focus b") == [str(jobids[40])]
    world.queue_manager.set_jobs([{"jobid": jobids[40]}], {"user_hold": False})
    page.catch_up()  # It goes to the top.
    assert texts(page, "tbody tr:first-child a:focus b") == [str(jobids[40])]
    link = page.locator(f"a[href='#/job/{jobids[45]}']")
    link.focus()
    top = page.evaluate("scrollY")
    link.press("Enter")
    see(page, "h1", f"Job {jobids[45]}")
    assert page.evaluate("scrollY") == 0 < top
    page.go_back()
    see(page, "a:focus", str(jobids[45]))
    assert page.evaluate("scrollY") == top
