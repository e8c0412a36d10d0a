import itertools
import json
import socketserver
import threading
from pathlib import Path

import pytest
from support.allocators import Worker
from support.allocators.spalloc import BOARDS, SpallocServer
from support.lab import eventually

from cobaltlike.config.reader import SettingsError, parse
from cobaltlike.providers import LeaseRequest, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.providers.spalloc import Spalloc, boards_for

pytestmark = [pytest.mark.xdist_group(__name__), pytest.mark.timeout(600)]
real = pytest.mark.real

_serials = itertools.count()


def wish(nodes=1, attrs=None, prefix="ours-"):
    return LeaseRequest(f"{prefix}{next(_serials)}", "ann", nodes, 60, attrs=attrs or {})


def reaches(provider, handle, standing):
    return eventually(lambda: (now := provider.poll(handle)).standing is standing and now)


@pytest.fixture(scope="module")
def server():
    server = SpallocServer()
    try:
        server.start()
        yield server
    finally:
        server.close()


@pytest.fixture
def connect(server, tmp_path):
    workers = []

    def make(keepalive_s=600, **settings):
        site = Site("ours-", keepalive_s, str(tmp_path / "spalloc"), str(tmp_path))
        name = "cobaltlike.providers.spalloc:Spalloc"
        workers.append(Worker(server, name, server.settings | settings, site))
        return workers[-1]

    yield make
    for worker in workers:
        worker.close()
    server.revoke()


@pytest.mark.parametrize(
    ("chips", "boards"), [(1, 1), (43, 1), (44, 2), (48, 2), (49, 2), (91, 2), (92, 3), (480, 11)]
)
def test_a_tenth_of_a_board_is_kept_spare(chips, boards):
    assert boards_for(chips) == boards
    assert Spalloc.check(Spalloc.Settings(), wish(attrs={"chips": str(chips)})) == boards


def test_nodes_are_boards():
    assert Spalloc.check(Spalloc.Settings(), wish(5)) == 5
    assert Spalloc.check(Spalloc.Settings(), wish(2, {"chips": 48})) == 2


@pytest.mark.parametrize(
    ("nodes", "attrs", "complaint"),
    [
        (1, {"chip": "4"}, "unknown attribute 'chip'; did you mean 'chips'"),
        (1, {"chips": "0"}, "attribute chips: '0' is not 1 or more"),
        (1, {"chips": True}, "attribute chips: True is not a whole number"),
        (3, {"chips": "48"}, "chips=48 takes 2 boards, but -n is 3; give -n 2"),
    ],
)
def test_a_misshapen_wish_is_refused(nodes, attrs, complaint):
    with pytest.raises(Refused, match=complaint):
        Spalloc.check(Spalloc.Settings(), wish(nodes, attrs))


@pytest.mark.parametrize(
    ("text", "complaint"), [("server: '::1'", "no IPv6"), ("timeout: 2m", "at most 90s")]
)
def test_settings_that_cannot_work_are_refused(text, complaint):
    with pytest.raises(SettingsError, match=complaint):
        parse(text, Path("a.yaml")).read(Spalloc.Settings)


def test_the_example_shows_the_defaults(pytestconfig):
    file = pytestconfig.rootpath / "etc/cobaltlike/providers/spalloc.yaml"
    providers = parse(file.read_text(), file).entries()["system"].entries()["providers"]
    example = providers.entries()["spinnaker"]
    assert example.read(Spalloc.Settings, skip=["driver"]) == Spalloc.Settings()


@real
def test_the_job_learns_its_boards(server, connect):
    spalloc = connect(machine="bench", owner="the lab")
    handle = spalloc.request(asked := wish(attrs={"chips": "48"}))
    status = reaches(spalloc, handle, LeaseStatus.ACTIVE)
    (job,) = server.listing()
    assert (job["owner"], job["args"]) == (f"the lab {asked.tag}", [2])
    assert len(status.hosts) == 3  # The server deals in triads.
    assert status.env == {
        "SPALLOC_HOSTNAME": "127.0.2.1",
        "SPALLOC_JOB_ID": str(job["job_id"]),
        "SPALLOC_MACHINE": "bench",
        "SPALLOC_MACHINE_VERSION": "5",
        "SPALLOC_WIDTH": "16",
        "SPALLOC_HEIGHT": "12",
    }
    chips = [["0", "0"], ["4", "8"], ["8", "4"]]
    boards = [spalloc.control(handle, "where", chip)["board"] for chip in chips]
    assert tuple(f"127.0.2.{board + 1}" for board in boards) == status.hosts
    spalloc.extend(handle, 7200)
    for _ in range(2):
        spalloc.release(handle)
        spalloc.renew(handle)
    assert spalloc.poll(handle).reason == "released by cobaltlike"
    assert server.listing() == []
    with pytest.raises(Refused, match="no longer has"):
        spalloc.extend(handle, 7200)


@real
def test_boards_without_power_are_not_granted(connect):
    spalloc = connect()
    handle = spalloc.request(wish())
    eventually(lambda: spalloc.control(handle, "power", []) == {"power": "on"})
    assert spalloc.control(handle, "power", ["off"]) == {"power": "off"}
    assert spalloc.poll(handle).reason == "somebody has switched the boards off"
    spalloc.control(handle, "power", ["on"])
    reaches(spalloc, handle, LeaseStatus.ACTIVE)


@real
def test_power_is_read_and_switched_and_chips_are_found(server, connect):
    spalloc = connect()
    handle = spalloc.request(wish(**server.possible))
    active = reaches(spalloc, handle, LeaseStatus.ACTIVE)
    assert spalloc.control(handle, "power", []) == {"power": "on"}
    for word in ("off", "on"):
        assert spalloc.control(handle, "power", [word]) == {"power": word}
        assert server.listing()[0]["power"] is (word == "on")
        assert connect().poll(handle) == active
    for one in [handle, *(spalloc.request(wish()) for _ in range(BOARDS - 1))]:
        (host,) = reaches(spalloc, one, LeaseStatus.ACTIVE).hosts
        place = {"machine": "bench", "cabinet": 1, "frame": 2, "board": int(host[-1]) - 1}
        for chip in (["0", "0"], ["4", "3"], ["7", "7"]):
            assert spalloc.control(one, "where", chip) == place
    for action, arguments, complaint in [
        ("where", ["96", "96"], "no chip 96 96"),
        ("where", ["8", "0"], "no chip 8 0"),
        ("where", ["1"], "not a chip's x and y"),
        ("power", ["up"], "on or off"),
        ("reset", [], "no action 'reset'"),
    ]:
        with pytest.raises(Refused, match=complaint):
            spalloc.control(handle, action, arguments)


@real
def test_polling_does_not_renew_and_renewing_does(connect):
    spalloc = connect(keepalive_s=4)
    renewed, polled = spalloc.request(wish()), spalloc.request(wish())

    def expired():
        spalloc.renew(renewed)
        spalloc.find_ours()
        return spalloc.poll(polled).standing is LeaseStatus.GONE

    eventually(expired)
    assert spalloc.poll(polled).reason == "Job timed out."
    assert spalloc.poll(renewed).standing is LeaseStatus.ACTIVE


@real
def test_a_request_waits_for_boards_and_can_be_revoked(server, connect):
    spalloc = connect()
    with server.crowded():
        handle = spalloc.request(wish(**server.possible))
        assert spalloc.poll(handle).reason == "queued until enough boards are free"
        assert len(server.listing()) == 1
        with pytest.raises(Refused, match="no boards yet"):
            spalloc.control(handle, "power", ["on"])
    reaches(spalloc, handle, LeaseStatus.ACTIVE)
    server.revoke()
    status = spalloc.poll(handle)
    assert (status.standing, status.reason, status.final) == ("gone", "revoked by the admin", False)


@real
def test_what_no_machine_can_give_is_final(server, connect):
    for spalloc, asked in [
        (connect(), wish(**server.impossible)),
        (connect(), wish(2**31 - 1)),
        (connect(machine="other"), wish()),
    ]:
        status = spalloc.poll(spalloc.request(asked))
        assert (status.standing, status.final) == (LeaseStatus.GONE, True)
        assert status.reason == "No suitable machines available."


@real
def test_a_server_that_is_down_or_stalled_is_unreachable(server, connect):
    spalloc, hasty = connect(), connect(timeout_s=0.5)
    handle = spalloc.request(asked := wish())
    active = reaches(spalloc, handle, LeaseStatus.ACTIVE)
    with server.outage(), pytest.raises(Unreachable, match="22245: Connection refused"):
        spalloc.poll(handle)
    server.signal("STOP")
    try:
        with pytest.raises(Unreachable, match=r"did not answer within 0\.5s"):
            hasty.poll(handle)
    finally:
        server.signal("CONT")
    assert spalloc.poll(handle) == active
    assert connect(owner="renamed").find_ours() == {handle: asked.tag}


@pytest.mark.parametrize("complaint", ["no such job", "database is locked"])
def test_a_job_that_the_java_server_has_forgotten_is_gone(tmp_path, complaint):
    """A stand-in, which answers as that server's V1TaskImpl does."""
    pytest.importorskip("spalloc_client")

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for call in map(json.loads, self.rfile):
                reply = (
                    {"return": []} if call["command"] == "list_jobs" else {"exception": complaint}
                )
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        settings = Spalloc.Settings(server="127.0.0.1", port=server.server_address[1])
        spalloc = Spalloc(settings, Site("ours-", 60, str(tmp_path), ""))
        if complaint == "no such job":
            assert spalloc.poll("7/ours-1").standing is LeaseStatus.GONE
        else:
            with pytest.raises(Unreachable, match=complaint):
                spalloc.poll("7/ours-1")


@real
def test_a_strangers_job_under_our_old_id_is_left_alone(server, connect):
    spalloc = connect()
    with server.outage(forget=True):
        pass
    handle = spalloc.request(wish())
    reaches(spalloc, handle, LeaseStatus.ACTIVE)
    with server.outage(forget=True):
        pass
    theirs = spalloc.request(wish(prefix="theirs-"))
    assert handle.startswith("1/") and theirs.startswith("1/")
    assert spalloc.find_ours() == {}
    assert spalloc.poll(handle).reason == "spalloc has forgotten job 1; was it restarted?"
    with pytest.raises(Refused, match="no longer has"):
        spalloc.control(handle, "power", ["off"])
    spalloc.release(handle)
    assert [job["power"] for job in server.listing()] == [True]
