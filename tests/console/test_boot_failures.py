"""Panics, and the lines that are saved."""

import pytest

from cobaltlike.console.excerpts import last_lines
from cobaltlike.timing.waiting import sleep

PANIC = "[ 1.5] Kernel panic - not syncing: VFS: Unable to mount root fs\r\n"
END = "[ 1.6] ---[ end Kernel panic - not syncing: VFS: Unable to mount root fs ]---\r\n"


def reports(site):
    return site.world.calls.count(("system", "report_panic"))


@pytest.fixture
def jobid(site):
    jobid = site.world.submit(attrs={"on_boot_failure": "keep"})
    site.phase("booting")
    site.world.wait(2)
    return jobid


def test_a_panic_ends_the_wait_once_its_trace_has_arrived(site, jobid):
    site.say("the cause\r\n")
    for character in PANIC:
        site.say(character, wait_s=0.01)
    for _ in range(4):
        site.say("a frame\r\n", wait_s=0.8)
    site.say(END, wait_s=3)
    assert (site.world.node("n1")["phase"], reports(site)) == ("failed", 1)
    (excerpt,) = site.by("alice").get_console_excerpts(jobid)
    assert (excerpt["node"], excerpt["reason"]) == ("n1", "had a kernel panic")
    assert excerpt["lines"] == ["the cause", PANIC.strip(), *["a frame"] * 4, END.strip()]
    site.attach("alice").type(b"the node is kept")


def test_the_end_of_a_panic_is_no_new_one_however_it_is_split(site, jobid):
    for character in END + "and more text after that":
        site.say(character, wait_s=0.01)
    site.world.wait(5)
    assert reports(site) == 0


def test_a_panic_is_reported_again_when_the_system_daemon_is_back(site, jobid):
    site.link.is_cut = True
    site.say(PANIC, wait_s=5)
    site.link.is_cut = False
    site.world.wait(6)
    assert site.by("alice").get_console_excerpts(jobid)[0]["lines"] == [PANIC.strip()]


def test_a_node_that_prints_panics_is_reported_once_a_minute(site):
    site.run()
    for _ in range(30):
        site.say(PANIC, wait_s=3)
    assert reports(site) == 2


def test_a_node_that_fails_before_it_is_the_jobs_gives_it_no_lines(site):
    jobid = site.world.submit()
    site.phase("building")
    site.say(f"the last user's\n{PANIC}", wait_s=3)
    assert "had a kernel panic" in site.world.timeline(jobid)
    assert site.admin.get_console_excerpts(jobid) == []


def test_only_the_job_that_has_the_node_gets_its_lines(site, jobid):
    site.say("hers\n")
    assert site.admin.keep_last_lines("n1", str(jobid + 1), "hung") == []
    assert site.admin.keep_last_lines("unknown", str(jobid), "hung") == []


def test_a_long_trace_does_not_push_out_the_panic_and_its_cause():
    lines = last_lines(("boot\n" * 500 + "cause\n" + PANIC + "frame\n" * 500 + END).encode())
    assert lines[49:52] == ["cause", PANIC.strip(), "frame"]
    assert (len(lines), lines[79], lines[-1]) == (100, "[453 lines are left out]", END.strip())


def test_a_flood_by_the_next_user_leaves_a_failure_and_its_part_alone(make_site):
    site = make_site({"size": 64 << 10})
    first = site.run()
    site.say("it hung\n")
    site.admin.keep_last_lines("n1", str(first), "hung")
    site.end(first)
    site.run("bob")
    site.say("flood\n" * 100_000, wait_s=20)
    site.world.kill("console")
    site.start()
    assert site.by("alice").get_console_log("n1", first) == "it hung\n"
    assert site.by("alice").get_console_excerpts(first)[0]["lines"] == ["it hung"]


@pytest.mark.parametrize("confirmed_after_s", [0.5, 5])
def test_a_panic_counts_though_the_power_was_not_yet_seen_to_be_on(site, confirmed_after_s):
    jobid = site.run()
    rack, read = site.world.rack, site.world.rack.read

    async def slowly(outlets):
        if "n1" in rack.on:
            await sleep(site.world.clock, confirmed_after_s)
        return await read(outlets)

    rack.read = slowly
    site.world.called_by("alice", "system").set_job_power(jobid, ["n1"], "cycle")
    site.world.until(lambda: rack.story("n1").count("on") == 2)
    rack._cut("n1")
    rack.on["n1"] = None  # It has power, and will not come up.
    assert site.world.node("n1")["phase"] == "powering"
    site.say(PANIC, wait_s=20)
    assert site.world.node("n1")["reason"] == "had a kernel panic"


def test_a_boot_that_hangs_is_not_shown_with_the_panic_of_the_one_before(site):
    jobid = site.run()
    saved = []
    for text in (PANIC, "the next boot\n", ""):
        site.say(text)
        saved.append(site.admin.keep_last_lines("n1", str(jobid), "failed"))
    assert saved == [[PANIC.strip()], ["the next boot"], []]
