"""Which text is whose."""

import pytest

from cobaltlike.component.auth import directory
from cobaltlike.faults import Fault


def log(site, user, jobid, node="n1"):
    return site.by(user).get_console_log(node, jobid)


def chatter(site, jobid, describe):
    """Until the job runs, the node says every 3 s what it is doing. Returns what was said."""
    said = set()
    while site.world.job(jobid)["state"] != "running":
        said.add(word := describe())
        site.say(f"{word}\n", wait_s=3)
    return said


def doing(site):
    return site.world.rack.story("n1")[-1]


def test_each_user_reads_their_own_job_also_afterwards_and_admins_read_all(site):
    site.say("before\n")
    first = site.run("alice")
    site.say("hers\n")
    site.end(first)
    site.say("between\n")
    second = site.run("bob")
    site.say("his\n")
    assert (log(site, "alice", first), log(site, "bob", second)) == ("hers\n", "his\n")
    assert log(site, "alice", None) == site.admin.get_console_log("n1", first) == "hers\n"
    for user, jobid in (("bob", first), ("alice", second), ("carol", None)):
        with pytest.raises(Fault, match="that you may read"):
            log(site, user, jobid)
    lines = site.admin.get_console_log("n1").split("\n")
    assert [line for line in lines if line.isalpha()] == ["before", "hers", "between", "his"]


def test_a_disk_that_was_not_erased_may_still_boot_until_the_build_is_done(site):
    first = site.run("alice")
    second = site.world.submit(by="bob")
    site.end(first)
    assert "build-default" in chatter(site, second, lambda: doing(site))
    assert set(log(site, "bob", second).split()) == {"boot-default"}


def test_an_erase_that_a_job_takes_over_is_not_the_jobs(make_site):
    site = make_site(settings="agent: {}")
    site.end(site.run("alice"))
    site.phase("building")
    second = site.world.submit(by="bob")
    node = site.world.lives["system"].component._parts.db.nodes

    def step():
        deploy = node["n1"].deploy
        return f"{deploy.user}-{deploy.steps[deploy.step]}"

    assert "bob-erase" in chatter(site, second, step)
    assert {"bob-build", "bob-boot"} <= (seen := set(log(site, "bob", second).split()))
    assert not seen & {"bob-agent", "bob-erase", "None-agent", "None-erase"}


def test_a_node_that_will_not_power_off_is_still_the_last_users(make_site):
    site = make_site(rebuild="image-change")
    site.end(site.run("alice"))
    site.world.rack.faults["n1"] = "power-ignored"
    second = site.world.submit(by="bob", kernel="experimental")
    site.phase("cycling")
    site.world.wait(2)
    site.say("hers\n")
    del site.world.rack.faults["n1"]
    site.world.reach(second, "running")
    site.say("his\n")
    assert log(site, "bob", second) == "his\n"


def test_a_node_that_was_left_up_is_the_next_users_only_after_a_power_cycle(make_site):
    site = make_site(rebuild="image-change")
    site.end(site.run("alice"))
    second = site.run("bob")
    assert site.world.rack.story("n1").count("on") == 1
    seat = site.attach("bob")
    site.say("her shell\n")
    with pytest.raises(Fault, match="needs a power cycle"):
        seat.type(b"history\r")
    assert "her shell" not in seat.read()
    site.world.called_by("bob", "system").set_job_power(second, ["n1"], "cycle")
    site.world.wait(10)
    site.say("his\n")
    assert log(site, "bob", second) == "his\n"


def test_a_node_that_only_this_user_has_had_since_its_erase_is_theirs_at_once(make_site):
    site = make_site(rebuild="user-change", settings="agent: {}")
    site.end(site.run())
    boots = site.world.rack.story("n1").count("on")
    second = site.run()
    site.say("again\n")
    assert (log(site, "alice", second), site.world.rack.story("n1").count("on")) == (
        "again\n",
        boots,
    )


def test_a_part_goes_on_through_the_jobs_own_power_cycle(site):
    jobid = site.run()
    site.world.called_by("alice", "system").set_job_power(jobid, ["n1"], "cycle")
    site.say("firmware\n")
    assert log(site, "alice", jobid) == "firmware\n"


def test_text_that_keeps_coming_after_the_handover_is_old(site):
    jobid = site.world.submit()
    site.phase("booting")
    for _ in range(20):
        site.say("from a buffer\n", wait_s=0.6)
    site.world.wait(2)
    site.say("new\n")
    assert log(site, "alice", jobid) == "new\n"


def test_a_flood_that_was_not_read_in_time_is_discarded_at_the_handover(site):
    first = site.run("alice")
    second = site.world.submit(by="bob")
    site.server.lines["n1"].waiting = b"hers\n" * 2_000_000
    site.say("")
    site.end(first)
    site.world.reach(second, "running")
    site.say("his\n")
    assert log(site, "bob", second) == "his\n"


def test_what_a_server_replays_to_a_new_session_is_not_the_jobs(site):
    jobid = site.run()
    site.server.lines["n1"].ended.callback(None)
    site.world.until(lambda: "n1" in site.server.lines)
    site.say("of last week\n", wait_s=2)
    site.say("now\n")
    assert log(site, "alice", jobid) == "now\n"


def test_a_node_that_is_never_silent_gets_its_console_back_after_a_reconnection(site):
    jobid = site.run()
    site.server.lines["n1"].ended.callback(None)
    site.world.until(lambda: "n1" in site.server.lines)
    for number in range(30):
        site.say(f"{number}\n", wait_s=0.45)
    assert log(site, "alice", jobid).split() == [str(number) for number in range(23, 30)]


def test_a_test_with_another_image_is_not_the_jobs(site):
    jobid = site.world.submit(kernel="experimental")
    nodes = site.world.lives["system"].component._parts.db.nodes
    site.world.rack.faults["n1"] = "dead"
    site.world.until(lambda: nodes["n1"].deploy and nodes["n1"].deploy.is_test)
    del site.world.rack.faults["n1"]
    site.world.rack._boot("n1")
    site.phase("booting")
    assert (nodes["n1"].deploy.is_test, nodes["n1"].allocation.user) == (True, "alice")
    site.world.wait(5)
    site.say("the test\n")
    site.world.reach(jobid, "running")
    site.say("hers\n")
    assert log(site, "alice", jobid) == "hers\n"


def test_a_requeued_job_has_its_runs_on_both_nodes_and_nothing_between(make_site):
    site = make_site(nodes=2, pool="lost_after: 30")
    jobid = site.run()
    site.say("first run\n")
    site.world.rack.faults["n1"] = "dead"
    site.world.rack.up.discard("n1")
    site.world.until(lambda: site.world.job(jobid)["location"] == ["n2"])
    site.say("in quarantine\n")
    site.world.reach(jobid, "running")
    site.say("second run\n", "n2")
    logs = [log(site, "alice", jobid, node) for node in ("n1", "n2")]
    assert logs == ["first run\n", "second run\n"]


@pytest.mark.parametrize("trouble", ["is_cut", "hangs"])
def test_a_handover_that_the_daemon_does_not_hear_of_gives_nothing_away(site, trouble):
    first = site.run("alice")
    site.say("hers\n")
    seat = site.attach("alice")
    setattr(site.link, trouble, True)
    site.end(first)
    second = site.run("bob")
    site.say("his secret\n", wait_s=5)
    setattr(site.link, trouble, False)
    site.world.wait(5)
    site.say("his\n")
    assert (log(site, "alice", first), log(site, "bob", second)) == ("hers\n", "his\n")
    assert seat.daemon.read_console(*seat.place, 0, 0) is None  # It has not read for minutes.


def test_text_is_held_while_the_system_daemon_is_down_and_nobody_types(site):
    jobid = site.run()
    seat = site.attach("alice")
    site.world.kill("system")
    site.say("meanwhile\n")
    assert (seat.read(), log(site, "alice", jobid)) == ("", "")
    with pytest.raises(Fault, match="who has the node is not known"):
        seat.type(b"x")
    site.world.start("system")
    site.world.wait(2)
    assert (seat.read(), seat.ended, log(site, "alice", jobid)) == (
        "meanwhile\n",
        None,
        "meanwhile\n",
    )
    assert site.server.lines["n1"].typed == b""


def test_a_restart_goes_on_with_the_same_part(site):
    jobid = site.run()
    site.say("one\n")
    site.world.kill("console")
    site.start()
    site.say("two\n")
    assert log(site, "alice", jobid) == "one\ntwo\n"


def test_a_restart_across_a_handover_begins_a_new_part(site):
    first = site.run("alice")
    site.say("hers\n")
    site.world.kill("console")
    site.end(first)
    second = site.run("bob")
    site.start()
    site.say("his\n")
    assert (log(site, "alice", first), log(site, "bob", second)) == ("hers\n", "his\n")


def test_a_later_account_with_the_same_name_inherits_nothing(site, monkeypatch):
    def accounts(uid):
        monkeypatch.setattr(
            directory, "_user_named", lambda name: directory.User(name, uid, 1, "/")
        )

    accounts(1000)
    jobid = site.run()
    site.say("hers\n")
    assert site.admin.keep_last_lines("n1", str(jobid), "hung") == ["hers"]
    site.end(jobid)
    assert (log(site, "alice", jobid), len(site.by("alice").get_console_excerpts(jobid))) == (
        "hers\n",
        1,
    )
    accounts(1001)
    assert site.by("alice").get_console_excerpts(jobid) == []
    with pytest.raises(Fault, match="that you may read"):
        log(site, "alice", jobid)


def test_a_guest_reads_while_invited_and_while_the_job_runs(site):
    jobid = site.run()
    site.say("hers\n")
    system = site.world.called_by("alice", "system")
    for last_step in (
        lambda: system.invite_to_job(jobid, ["nobody"], True),
        lambda: site.end(jobid),
    ):
        system.invite_to_job(jobid, ["nobody"])
        assert log(site, "nobody", jobid) == "hers\n"
        last_step()
        with pytest.raises(Fault, match="that you may read"):
            log(site, "nobody", jobid)


def test_two_nodes_that_name_one_console_have_none(make_site):
    site = make_site(nodes=2)
    site.world.system.set_attributes([{"name": "n2"}], {"attributes": {"console": "ts:n1"}})
    site.world.wait(1)
    assert site.server.lines == {}
    problems = [row["problem"] for row in site.admin.get_consoles()]
    assert problems == ["n2 has the same console", "n1 has the same console"]
    site.world.system.set_attributes([{"name": "n2"}], {"attributes": {"console": "none"}})
    site.world.wait(1)
    assert site.admin.get_consoles() == [{"node": "n1", "connected": True, "problem": ""}]
