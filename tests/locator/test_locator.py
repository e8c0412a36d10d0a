"""Services and tokens, on a fake clock."""

import pwd
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from support.world import ADMIN, user
from twisted.internet.defer import Deferred

from cobaltlike.cli.main import run
from cobaltlike.component.registration import stay_registered
from cobaltlike.faults import Fault
from cobaltlike.host.tokens import digest_of
from cobaltlike.locator.services import LAPSE_S, MAX_SERVICES
from cobaltlike.locator.tokens import MAX_ENDED, MAX_VALID

LOCATOR, ANN, BOB, DAY = "service-location", "daemon", "nobody", 86400


@pytest.fixture
def world(make_world):
    return make_world(nodes=0, daemons=["system", LOCATOR])


@pytest.fixture
def locator(world):
    world.kill("system")  # Its timers would make the months below slow.
    return world.called_by(ADMIN, LOCATOR)


def verdict(locator, token):
    return locator.check_token(digest_of(token["token"]))


def test_the_calls_have_cobalts_shapes(world, locator):
    assert locator.get_implementation() == "slp"
    assert locator.locate("system") == ""
    assert locator.register("system", "https://head01:8259") is None
    assert locator.locate("system") == "https://head01:8259"
    spec = {"tag": "service", "name": "*", "location": "*", "stamp": "*"}
    found = {"name": "system", "location": "https://head01:8259", "stamp": world.clock.seconds()}
    assert locator.get_services([spec]) == [spec | found]
    assert locator.unregister("system") is None
    assert locator.get_services([spec]) == []


def test_a_service_outlasts_a_restart_and_lapses_when_it_is_silent(world, locator):
    locator.register("system", "https://[::1]:8259/RPC2")
    world.restart(LOCATOR, after_s=LAPSE_S - 1)
    assert locator.locate("system") == "https://[::1]:8259"
    world.wait(1)
    assert locator.locate("system") == ""


def test_a_daemon_stays_listed_and_is_back_soon_after_a_long_outage(world, locator):
    work = Deferred.fromCoroutine(stay_registered(world.clock, locator, "system", "https://a:1"))
    for _ in range(10):
        world.wait(100)
        assert locator.locate("system")
    world.restart(LOCATOR, after_s=1000)
    world.wait(2)
    assert locator.locate("system")
    work.addErrback(lambda _: None).cancel()


@pytest.mark.parametrize("url", ["", "http://a:1", "https://a:0", "https://u:p@a", "https://a\nb"])
def test_a_location_that_is_no_https_url_is_refused(locator, url):
    with pytest.raises(Fault, match="https://HOST:PORT"):
        locator.register("system", url)


@pytest.mark.limit("Registered services", "locator.services.MAX_SERVICES")
def test_services_are_bounded(world, locator):
    for number in range(MAX_SERVICES):
        locator.register(f"s{number}", "https://a")
    with pytest.raises(Fault, match="limit of 100 services"):
        locator.register("more", "https://a")
    world.wait(LAPSE_S)
    locator.register("more", "https://a")


def test_a_token_is_stored_only_as_a_digest_and_outlasts_a_restart(world, locator):
    token = world.called_by(ANN, LOCATOR).add_token()
    assert token["token"].isalnum()
    stored = b"".join(path.read_bytes() for path in world.folder.glob(f"{LOCATOR}.db*"))
    assert digest_of(token["token"]).encode() in stored
    assert token["token"][3:].encode() not in stored
    world.restart(LOCATOR)
    assert verdict(locator, token) == {"user": ANN, "problem": None}
    hidden = {"token": "*", "digest": "*"}
    assert locator.get_tokens([hidden]) == [{"token": None, "digest": None}]
    assert locator.get_changes()["changes"] == []


def test_a_token_ends_at_its_time_or_when_revoked(world, locator):
    ann = world.called_by(ANN, LOCATOR)
    short, usual, lost = ann.add_token(None, "1h"), ann.add_token(), ann.add_token()
    assert ann.revoke_tokens([{"id": lost["id"], "state": "*"}])[0]["state"] == "revoked"
    world.wait(3599)
    assert verdict(locator, short)["user"] == ANN
    assert "was revoked 59m59s ago" in verdict(locator, lost)["problem"]
    world.wait(1)
    assert "expired" in verdict(locator, short)["problem"]
    assert usual["expires"] - usual["created"] == 90 * DAY
    assert "not known" in locator.check_token("0" * 64)["problem"]


def test_a_token_ends_with_its_account_also_across_a_restart(world, locator):
    anns, bobs = locator.add_token(ANN), locator.add_token(BOB)
    locator.set_expiries({ANN: world.clock.seconds() + 60, BOB: None})
    locator.set_expiries({})  # The directory was away.
    world.restart(LOCATOR, after_s=59)
    assert verdict(locator, anns)["user"] == ANN
    world.wait(1)
    assert verdict(locator, anns)["problem"] == f"the account {ANN} has expired"
    assert verdict(locator, bobs)["user"] == BOB
    locator.set_expiries({ANN: None})
    assert verdict(locator, anns)["user"] == ANN


def test_a_new_token_has_its_account_looked_at_without_delay(world, locator):
    answers = []

    def ask():
        Deferred.fromCoroutine(locator.call("get_token_users", 30)).addCallback(answers.append)

    ask()
    locator.add_token(ANN)
    locator.add_token(BOB)
    ask()
    ask()
    assert answers == [[ANN], [ANN, BOB]]
    locator.revoke_tokens([{"user": ANN}])
    world.wait(30)
    assert answers[2:] == [[BOB]]


def test_a_token_that_was_stored_without_a_uid_gets_one_at_the_start(world, locator, monkeypatch):
    token = locator.add_token(ANN)
    world.kill(LOCATOR)
    with closing(sqlite3.connect(world.folder / f"{LOCATOR}.db")) as database, database:
        database.execute("UPDATE tokens SET record = json_remove(record, '$.uid')")
    world.start(LOCATOR)
    assert verdict(locator, token)["user"] == ANN
    successor = pwd.struct_passwd((ANN, "x", 54321, 54321, "", "/", "/bin/sh"))
    monkeypatch.setattr(pwd, "getpwnam", lambda name: successor)
    assert "is for an earlier account" in verdict(locator, token)["problem"]


def test_only_an_admin_makes_long_tokens_or_anothers_or_makes_one_with_a_token(world, locator):
    ann = world.called_by(ANN, LOCATOR)
    remote = world.called_by(replace(user(ANN), address="192.0.2.1"), LOCATOR)
    for attempt, words in (
        (lambda: ann.add_token(None, 90 * DAY + 1), "may last 90d"),
        (lambda: ann.add_token(None, 0), "longer than 0"),
        (lambda: ann.add_token(None, None, "two\nlines"), "label"),
        (lambda: ann.add_token(BOB), "you are daemon"),
        (lambda: remote.add_token(), "a token cannot make another"),
        (lambda: locator.add_token("no-such-user"), "no user 'no-such-user'"),
    ):
        with pytest.raises(Fault, match=words):
            attempt()
    assert verdict(locator, locator.add_token(BOB, "400d"))["user"] == BOB
    assert ann.get_tokens([{}]) == ann.revoke_tokens([{}]) == []


@pytest.mark.limit("Valid tokens of one user", "locator.tokens.MAX_VALID")
@pytest.mark.limit("Ended tokens of one user", "locator.tokens.MAX_ENDED")
def test_a_users_tokens_are_bounded(world, locator):
    ann = world.called_by(ANN, LOCATOR)
    for _ in range(3):
        ann.revoke_tokens([{}])
        for _ in range(MAX_VALID):
            ann.add_token()
        with pytest.raises(Fault, match="limit of 50 tokens"):
            ann.add_token()
    assert len(ann.get_tokens([{}])) == MAX_VALID + MAX_ENDED


def test_a_star_is_a_label_like_any_other_and_no_lifetime(locator):
    assert locator.add_token(BOB, None, "*")["label"] == "*"
    with pytest.raises(Fault, match=r"lifetime: '\*'"):
        locator.add_token(BOB, "*")


def test_an_empty_name_does_not_get_the_admins_own_token(capsys):
    with pytest.raises(SystemExit, match="2"):
        run("token", "token", ["new", "--user", ""])
    assert "'' is not a user's name" in capsys.readouterr().err
