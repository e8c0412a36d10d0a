"""Live consoles, and who may call each method."""

from itertools import pairwise

import pytest

from cobaltlike.component.auth import directory
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.faults import Fault


@pytest.fixture
def jobid(site):
    jobid = site.run()
    site.world.called_by("alice", "system").invite_to_job(jobid, ["nobody"])
    return jobid


def test_one_types_and_the_others_watch_until_they_take_over(site, jobid):
    owner, guest = site.attach("alice"), site.attach("nobody")
    assert "alice is typing" in guest.read()
    owner.type(b"a")
    with pytest.raises(Fault, match="only watching"):
        guest.type(b"x")
    guest.daemon.take_console(*guest.place)
    guest.type(b"b")
    with pytest.raises(Fault, match="only watching"):
        owner.type(b"x")
    site.say("both")
    assert owner.read().endswith("nobody has taken over, and you are watching]\r\nboth")
    assert (guest.read()[-4:], site.server.lines["n1"].typed) == ("both", b"ab")


def test_a_watcher_leaves_the_keyboard_free_and_so_does_a_terminal_that_is_gone(site, jobid):
    site.attach("nobody", watch=True)
    site.attach("alice").type(b"a")
    site.world.wait(70)
    site.attach("nobody").type(b"b")
    assert site.server.lines["n1"].typed == b"ab"


def test_only_an_admin_takes_over_from_an_admin(site, jobid):
    admin, owner = site.attach(None), site.attach("alice")
    with pytest.raises(Fault, match="is an admin"):
        owner.daemon.take_console(*owner.place)
    site.world.kill("system")
    admin.type(b"a")
    assert site.server.lines["n1"].typed == b"a"


def test_a_release_cuts_off_the_users_and_discards_their_keys(site, jobid):
    owner, admin = site.attach("alice"), site.attach(None, watch=True)
    owner.type(b"still on its way")
    site.end(jobid)
    site.world.wait(1)
    site.say("afterwards")
    assert ("afterwards" in owner.read(), owner.ended) == (False, "n1 was released")
    assert ("afterwards" in admin.read(), admin.ended) == (True, None)
    with pytest.raises(Fault, match="not attached"):
        owner.type(b"x")
    assert site.server.lines["n1"].typed == b""


def test_a_revoked_guest_is_cut_off_and_the_owner_is_not(site, jobid):
    guest, owner = site.attach("nobody"), site.attach("alice", watch=True)
    site.world.called_by("alice", "system").invite_to_job(jobid, ["nobody"], True)
    with pytest.raises(Fault, match="not attached"):
        guest.type(b"x")
    site.say("later")
    assert (guest.read(), guest.ended) == ("", "you are no longer a guest of the job")
    assert owner.read() == "later"


def test_the_backlog_is_plain_and_the_jobs_own_and_live_text_keeps_its_colours(site):
    site.say("earlier\n")
    site.run()
    text = "\x1b[1mbold\x1b[6n\x1b]0;title\x07"
    site.say(text)
    seat = site.attach("alice")
    site.say(text)
    assert (seat.backlog, seat.read()) == ("bold", "\x1b[1mbold")


def test_a_read_whose_reply_was_lost_can_be_repeated(site, jobid):
    seat = site.attach("alice")
    site.say("once")
    seat.daemon.read_console(*seat.place, 0, 0)
    assert (seat.read(), seat.read()) == ("once", "")


def test_keys_are_refused_while_the_line_takes_none(site, jobid):
    seat = site.attach("alice")
    site.server.lines["n1"].is_full = True
    with pytest.raises(Fault, match="is not taking keys"):
        seat.type(b"x")
    site.server.lines["n1"].ended.callback(None)
    with pytest.raises(Fault, match="is not connected"):
        seat.type(b"x")
    with pytest.raises(Fault, match="not in base64"):
        seat.daemon.write_console(*seat.place, "é")


def test_another_user_gets_nothing_from_any_method(site, jobid):
    site.say("hers\n")
    site.admin.keep_last_lines("n1", str(jobid), "hung")
    seat, bob = site.attach("alice"), site.by("bob")
    site.say("live")
    refused = {
        "get_console_log": ("n1", jobid),
        "keep_last_lines": ("n1", str(jobid), "why"),
        "attach_console": ("n1", True),
        "write_console": (*seat.place, "eA=="),
        "take_console": seat.place,
    }
    answered = {
        "get_consoles": ((), [{"node": "n1", "connected": True, "problem": ""}]),
        "get_console_excerpts": ((jobid,), []),
        "read_console": ((*seat.place, 0, 0), None),
        "detach_console": (seat.place, None),
    }
    assert {*refused, *answered} == set(bob.listMethods()) - set(dir(Component))
    for method, arguments in refused.items():
        with pytest.raises(Fault, match=r"permission denied|that you may read"):
            getattr(bob, method)(*arguments)
    for method, (arguments, answer) in answered.items():
        assert getattr(bob, method)(*arguments) == answer
    assert (bob.get_changes()["changes"], site.by("nobody").get_console_excerpts(jobid)) == ([], [])
    seat.type(b"a")
    assert (seat.read(), site.server.lines["n1"].typed) == ("live", b"a")


def test_a_console_is_reconnected_ever_more_slowly_and_is_reported(site):
    site.run()
    site.server.down, site.server.tries = True, []
    site.server.lines["n1"].ended.callback(None)
    site.world.wait(200)
    times = [time for _, time in site.server.tries]
    assert [round(b - a) for a, b in pairwise(times)][:7] == [1, 2, 4, 8, 16, 32, 60]
    assert site.admin.get_consoles() == [{"node": "n1", "connected": False, "problem": "refused"}]
    assert site.by("bob").get_consoles()[0]["problem"] == "it fails"
    site.server.down = False
    site.world.wait(60)
    assert site.admin.get_consoles()[0]["connected"]


def test_a_terminal_does_not_keep_the_rights_of_a_former_admin(site, jobid):
    seat = site.attach(Caller("bob", frozenset({Role.USER, Role.ADMIN})))
    seat.daemon = site.by("bob")
    site.say("hers")
    assert seat.daemon.read_console(*seat.place, 0, 0) is None
    with pytest.raises(Fault, match="not attached"):
        seat.type(b"x")
    site.attach("alice").type(b"a")
    assert site.server.lines["n1"].typed == b"a"


def test_a_later_account_with_the_owners_name_cannot_attach(site, monkeypatch):
    uids = {"alice": 1000}
    monkeypatch.setattr(
        directory, "_user_named", lambda name: directory.User(name, uids.get(name, 1), 1, "/")
    )
    site.run()
    site.attach("alice")
    uids["alice"] = 1001
    with pytest.raises(Fault, match="no job of yours has n1"):
        site.attach("alice")


def test_no_key_can_stop_a_boot_for_which_the_node_would_be_blamed(make_site):
    """One key is enough to hold a loader's menu."""
    site = make_site(rebuild="image-change", settings="agent: {}")
    site.end(site.run())
    jobid = site.world.submit(kernel="experimental")
    site.phase("building")
    site.world.wait(2)
    seat = site.attach("alice")
    site.say("the loader's menu")
    with pytest.raises(Fault, match="you can type once your image boots"):
        seat.type(b"x")
    assert seat.read() == "the loader's menu"
    site.phase("booting")
    seat = site.attach("alice")
    seat.daemon.take_console(*seat.place)
    seat.type(b"a")
    site.world.reach(jobid, "running")
    site.world.called_by("alice", "system").set_job_power(jobid, ["n1"], "cycle")
    seat.type(b"b")
    assert site.server.lines["n1"].typed == b"ab"
