"""The views of usage, hardware, projects and a job, in Chromium on a fake clock."""

from datetime import UTC, datetime

import pytest
from support import fake_switch
from support.browser import go, see
from support.standby import writes

pytestmark = pytest.mark.real


def rows_of(page):
    script = "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.locator("tbody tr").evaluate_all(script)


def wait_parts(page):
    return [" ".join(text.split()) for text in page.locator(".spans li").all_text_contents()]


def test_usage_has_the_figures_of_the_command_for_any_period(make_world, look_at):
    world = make_world(nodes=12, settings="providers: {far: {}}")
    far = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([far])
    jobs = [world.submit(1, 60 * number, by=f"user{number}") for number in range(1, 12)]
    jobs.append(world.submit(3, 900, by="leaser", queue="far"))
    assert {world.reach(jobid, "done")["outcome"] for jobid in jobs} == {"completed"}
    world.wait(100)
    (removed,) = world.job(jobs[0])["location"]
    world.system.remove_resources([{"name": removed}])
    world.submit(array="1-1000", user_hold=True)
    assert len(world.queue_manager.del_jobs([{"jobid": "*"}], True)) == 1000
    page = look_at(world, timezone_id="UTC")

    def expect(by, count):
        *rows, total = world.called_by("bob").get_usage(0, 2e9, [by])
        keys = ("running_hours", "building_hours", "requeued_hours")
        see(page, "th.lead", by.title())
        shown = {name: [float(one) for one in rest[:5]] for name, *rest in rows_of(page)}
        assert len(shown) == count + 1
        for row in [*rows, total]:
            figures = [row["node_hours"], row["jobs"], *(row[key] for key in keys)]
            assert shown[row.get(by, "Total")] == pytest.approx(figures, abs=0.0051)
        return shown

    go(page, "usage")
    shown = expect("user", 12)
    assert shown["leaser"][2] == 0.75
    columns = page.locator(".columns div").evaluate_all("all => all.map((one) => one.title)")
    assert len(columns) == 31 and not columns[-1].endswith(": 0 on average")
    page.get_by_role("button", name="Node", exact=True).click()
    assert removed in expect("node", 14)
    page.get_by_role("button", name="Dates").click()
    for name in ("From", "To"):
        page.get_by_label(name, exact=True).fill("2027-01-02")
    see(page, ".command", "cobaltlike usage --by node --since 2027-01-02 --until 2027-01-03")
    see(page, ".empty", "No job had nodes in this time")
    page.get_by_label("To", exact=True).fill(f"{datetime.fromtimestamp(1.8e9, UTC):%F}")
    see(page, ".tile", f"{shown['Total'][0]:.2f}by 12 jobs")


def test_hardware_says_when_nodes_of_a_kind_are_free(make_world, look_at):
    world = make_world(nodes=2, scheduler="user_reservations: {max_nodes: 4}")
    world.add_nodes(["big1", "big2"], memory="512G")
    world.reach(jobid := world.submit(1, 9000, walltime=120, where="memory=512G"), "running")
    page = look_at(world)
    go(page, "hardware")
    see(page, "tr", "512G")
    counts = {row[-1]: row[1:4] for row in rows_of(page)}
    assert counts == {"": ["2", "2", "0"], "512G": ["2", "1", "0"]}
    page.get_by_role("spinbutton").fill("2")
    page.keyboard.press("Enter")
    see(page, ".command", "qsub -I -n 2 -t 1h --image default")
    assert page.locator(".answer").all_inner_texts() == ["Now", "Now"]
    page.get_by_label("Kind").select_option("memory=512G")
    see(page, ".detail", f"job {jobid}")
    assert all("in 2h" in text for text in page.locator(".answer").all_inner_texts())
    page.locator("[name=time]").fill("a while")
    page.keyboard.press("Enter")
    see(page, "[role=alert]", "Time: 'a while'")


def test_a_view_that_is_opened_again_has_no_old_figures(world, look_at):
    page = look_at(world)
    go(page, "hardware")
    see(page, ".command", "setres")
    assert rows_of(page)[0][1:3] == ["4", "4"]
    assert (
        ' -n "$(id -un)-' in page.locator(".command:has-text('setres') span").nth(1).text_content()
    )
    go(page, "queue")
    world.system.nodes_down(["n1"])
    go(page, "hardware")
    page.locator("tbody tr").wait_for()
    assert rows_of(page)[0][1:3] == ["4", "3"]


def test_projects_are_shown_against_their_quotas(world, look_at):
    page = look_at(world)
    go(page, "projects")
    see(page, ".empty", "There are no projects")
    world.queue_manager.add_project("fusion", {"members": ["alice"], "max_nodes": 2})
    world.queue_manager.set_project("fusion", {"node_hours": 100})
    world.reach(world.submit(2, 9000, walltime=60), "running")
    page.catch_up()
    see(page, "li:has(.held)", "Nodes at oncefull 2 of 2")
    see(page, "li", "Jobs in the queue1, no limit")
    (row,) = (one for one in world.queue_manager.get_quotas("*") if one["kind"] == "project")
    see(page, "li", f"{round(row['node_hours']['used'], 2):g} of 100")


def test_a_job_shows_its_roles_its_deploys_and_where_its_wait_went(make_world, look_at):
    world = make_world(nodes=2, settings=fake_switch.settings() + ", agent: {}")
    world.image_store.shared.add(world.image_store.add("debian").name)
    world.cable(["n1", "n2"], ports=2)
    roles = [{"name": "server", "nodes": 1, "networks": ["back"]}, {"name": "client", "nodes": 1}]
    jobid = world.submit(2, 9000, kernel="debian", roles=roles, networks=["lan"], user_hold=True)
    page = look_at(world)
    go(page, f"job/{jobid}")
    world.wait(world.job(jobid)["events"][0]["time"] + 120 - world.clock.seconds())
    world.queue_manager.set_jobs([{"jobid": jobid}], {"user_hold": False})
    world.until(lambda: writes(world, "n1") and writes(world, "n2"))
    page.catch_up()
    assert page.locator(".deploy [aria-current] b").all_inner_texts() == ["Write"] * 2
    server, client = world.reach(jobid, "running")["location"]
    page.catch_up()
    assert rows_of(page) == [
        ["server", "1", "debian@1", "lan, back", "", f"{server} "],
        ["client", "1", "debian@1", "lan", "", f"{client} "],
    ]
    assert page.locator(".deploy").count() == 0
    parts = dict(part.rsplit(" ", 1) for part in wait_parts(page))
    expected = {"Queue": "0s", "Holds": "2m", "Erase": "5s", "Write image": "20s", "Boot": "4s"}
    assert expected.items() < parts.items() and "Power on" in parts


def test_a_requeued_jobs_first_run_is_not_counted_as_waiting(world, look_at):
    world.reach(jobid := world.submit(4, 9000), "running")
    world.wait(600)
    world.scheduler.disable()
    world.queue_manager.requeue_jobs([{"jobid": jobid}])
    requeued = world.reach(jobid, "queued")["events"][-1]["time"]
    world.wait(requeued + 60 - world.clock.seconds())
    world.scheduler.enable()
    world.reach(jobid, "running")
    page = look_at(world)
    go(page, f"job/{jobid}")
    assert page.locator(".steps li").first.text_content() == "Wait1m"
    assert wait_parts(page)[0] == "Queue 1m"
    see(page, ".note", "in 1 earlier run")
    assert page.locator(".events .fault").count() == 0
