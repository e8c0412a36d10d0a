"""Real agents that pass an image on to one another, on loopback."""

import math
import random
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import pytest
from support.agent_head import packed
from support.lab import eventually

from cobaltlike.agent.protocol import Action, Relay
from cobaltlike.agent.transfer import download, fetch, relay, streams
from cobaltlike.agent.transfer.relay import Pace
from cobaltlike.agent.transfer.streams import Refused, RelayStream
from cobaltlike.agent.transfer.window import PIECE, Gone, Window
from cobaltlike.lab.simulated_machine import DiskFault, FileDevice
from cobaltlike.system.agents.chains import new_key

MIB = 1 << 20
PORT = 19000
CONTENTS = random.Random(1).randbytes(3 * MIB) + bytes(MIB) + random.Random(2).randbytes(MIB)
FILE = packed(CONTENTS)
KEY = new_key()
NOBODY = "127.0.0.1"  # In place of a node's address. The test holds the port, and does not listen.


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """No time limit passes, unless a test shortens it."""
    for module, names in (
        (streams, ("CONNECT_S", "SILENCE_S")),
        (fetch, ("GRACE_S", "IDLE_S", "TICK_S")),
        (download, ("LINGER_S",)),
        (relay, ("_GREETING_S", "_STUCK_S")),
    ):
        for name in names:
            monkeypatch.setattr(module, name, 600)


def place(node, *before, key=KEY, chain="run"):
    sources = tuple(one if isinstance(one, str) else f"{one.address}:{PORT}" for one in before)
    return Relay(chain, *key, node.address, PORT, sources)


def begin(node, *before, up_to=math.inf, **fields):
    """Its store sends the file only as far as `up_to`."""
    node.head.let_through(up_to)
    node.source = node.head.offer(FILE, "filesystem")
    fields = {"relay": place(node, *before)} | fields
    node.task = node.head.give(Action.WRITE, source=node.source, **fields)


def reach(node, byte):
    node.head.until(lambda: any(one["fraction"] >= byte / len(FILE) for one in node.head.reports))


def finish(*nodes):
    """Where each has begun to fetch from the store."""
    for node in nodes:
        report = node.head.report(node.task, "done", "failed")
        assert report["progress"] == "done", report
        assert node.files[0].read_bytes()[MIB:][: len(CONTENTS)] == CONTENTS
    return [[start for start, *_ in node.head.downloads] for node in nodes]


def chain_at(make_node, count, byte=MIB):
    """The first node's store holds the whole chain at this byte."""
    nodes = [make_node() for _ in range(count)]
    for index, node in reversed(list(enumerate(nodes))):  # So each calls before its source listens.
        begin(node, *reversed(nodes[:index]), up_to=math.inf if index else byte)
    for node in nodes:
        reach(node, byte)
    return nodes


def caller(node, source, key=KEY):
    return RelayStream(f"{node.address}:{PORT}", replace(place(node), key=key[0]), source)


def is_listening(node):
    with socket.socket() as probe:
        return probe.connect_ex((node.address, PORT)) == 0


def test_the_store_sends_one_copy_to_a_chain_and_nobody_listens_afterwards(make_node):
    nodes = chain_at(make_node, 4)
    assert all(map(is_listening, nodes))
    nodes[0].head.let_through()
    assert finish(*nodes) == [[0], [], [], []]
    assert not any(map(is_listening, nodes))


def test_a_dead_relay_is_gone_round_and_the_store_is_the_last_resort(make_node):
    first, second, third, fourth = chain_at(make_node, 4)
    second.stop()
    first.head.let_through(2 * MIB)
    reach(fourth, 2 * MIB)
    assert not third.head.downloads
    first.stop()
    assert finish(third, fourth) == [[2 * MIB], []]


def test_a_silent_relay_and_one_that_is_not_there_are_passed_over(make_node, monkeypatch):
    monkeypatch.setattr(streams, "SILENCE_S", 0.05)
    with socket.create_server((NOBODY, 0)) as silent, socket.socket() as absent:
        absent.bind((NOBODY, 0))
        begin(
            node := make_node(), *(f"{NOBODY}:{one.getsockname()[1]}" for one in (silent, absent))
        )
        assert finish(node) == [[0]]


def test_a_relay_of_another_chain_is_told_nothing(make_node, monkeypatch):
    monkeypatch.setattr(fetch, "GRACE_S", 0)
    (other,) = chain_at(make_node, 1)
    stream = RelayStream(f"{other.address}:{PORT}", place(other, key=new_key()), other.source)
    with closing(stream), pytest.raises(ConnectionError, match="not the pinned one"):
        stream.open(0)
    node = make_node()
    begin(node, relay=place(node, other, key=new_key()))
    assert finish(node) == [[0]]


def test_only_a_caller_with_the_key_gets_the_image(make_node):
    (node,) = chain_at(make_node, 1)
    with closing(caller(node, node.source)) as member:
        member.open(5)
        assert member.read() == FILE[5:PIECE]
    another_image = replace(node.source, digest="0" * 64)
    for stranger in (caller(node, node.source, new_key()), caller(node, another_image)):
        with closing(stranger), pytest.raises(Refused):
            stranger.open(0)


def test_behind_a_translation_of_addresses_a_node_neither_listens_nor_calls(make_node):
    (first,) = chain_at(make_node, 1)
    node, unused = make_node(), make_node()
    begin(node, relay=place(unused, first), up_to=MIB)
    reach(node, MIB)
    assert not (is_listening(node) or is_listening(unused))
    node.head.let_through()
    assert finish(node) == [[0]]


def test_a_node_that_cannot_listen_still_follows(make_node):
    (first,) = chain_at(make_node, 1)
    node = make_node()
    with socket.create_server((node.address, PORT)):
        begin(node, first)
        reach(node, MIB)
        first.head.let_through()
        assert finish(first, node) == [[0], []]


def test_a_late_node_gets_what_is_still_in_memory_and_otherwise_asks_the_store(
    make_node, monkeypatch
):
    monkeypatch.setattr(download, "_WINDOW_ALONE", MIB)
    monkeypatch.setattr(download, "MAX_WINDOW", 2 * MIB)
    (first,) = chain_at(make_node, 1)
    begin(late := make_node(), first)
    reach(late, MIB)
    late.stop()
    first.head.let_through(3 * MIB)
    reach(first, 3 * MIB)
    begin(too_late := make_node(), first)
    assert (finish(too_late), late.head.downloads) == ([[0]], [])


@pytest.mark.parametrize("byte", [3, 21, 5000], ids=["magic", "header", "data"])
def test_wrong_bytes_cost_a_second_fetch_and_nobody_is_blamed(make_node, byte):
    first, second, third = (make_node() for _ in range(3))
    wrong = FILE[:byte] + bytes([FILE[byte] ^ 1]) + FILE[byte + 1 :]
    source = first.head.offer(FILE, "filesystem")
    window = Window(len(FILE), 2 * len(FILE))
    with closing(relay.RelayServer(place(first), source.digest, window, Pace)):
        begin(second, first, is_erased=True)
        begin(third, second, is_erased=True)
        window.append(wrong[:2])
        reach(third, 2)
        window.append(wrong[2:])
        assert finish(second) == [[0]]
        finish(third)


def test_what_wrong_bytes_have_put_in_a_gap_does_not_stay(make_node):
    first, node = make_node(), make_node()
    wrong = packed(CONTENTS[MIB:] + CONTENTS[:MIB])
    assert len(wrong) == len(FILE)
    window = Window(len(FILE), 2 * len(FILE))
    window.append(wrong)
    digest = first.head.offer(FILE, "filesystem").digest
    with closing(relay.RelayServer(place(first), digest, window, Pace)):
        begin(node, first, is_erased=True)
        assert finish(node) == [[0]]


def test_a_disk_that_fails_behind_a_relay_is_still_the_nodes_fault(make_node):
    first, second, third = chain_at(make_node, 3)
    second.machine.faults = {DiskFault.IO_ERROR}
    first.head.let_through(2 * MIB)
    assert second.head.report(second.task, "failed", "done")["blame"] == "node"
    reach(third, 2 * MIB)
    first.head.let_through()
    assert finish(first, third) == [[0], []]


def test_a_node_that_has_finished_waits_for_its_follower(make_node):
    (node,) = chain_at(make_node, 1)
    with closing(caller(node, node.source)) as follower:
        follower.open(0)
        node.head.let_through()
        reports = node.head.reports
        node.head.until(lambda: sum(one["detail"] == "passing the image on" for one in reports) > 3)
        received = b""
        while len(received) < len(FILE):
            received += follower.read()
    assert (received, finish(node)) == (FILE, [[0]])


@pytest.mark.parametrize("limit", [(download, "LINGER_S"), (relay, "_STUCK_S")])
def test_a_follower_that_takes_nothing_holds_nobody_up(make_node, monkeypatch, limit):
    monkeypatch.setattr(*limit, 0.01)
    monkeypatch.setattr(download, "_WINDOW_ALONE", MIB)
    monkeypatch.setattr(download, "MAX_WINDOW", 2 * MIB)
    (node,) = chain_at(make_node, 1)
    with closing(caller(node, node.source)) as follower:
        follower.open(0)
        node.head.let_through()
        assert finish(node) == [[0]]


@pytest.mark.parametrize("says", [Pace(on_offer=math.inf), Pace(place=1), Pace()])
def test_a_relay_that_is_alive_and_sends_nothing_is_left(make_node, monkeypatch, says):
    monkeypatch.setattr(fetch, "TICK_S", 0.01)
    monkeypatch.setattr(relay, "_HEARTBEAT_S", 0.01)
    monkeypatch.setattr(fetch, "IDLE_S", 0.05 if says == Pace() else 600)
    slow, node = make_node(), make_node()
    window = Window(len(FILE), len(FILE))
    digest = slow.head.offer(FILE, "filesystem").digest
    with closing(relay.RelayServer(place(slow), digest, window, lambda: says)):
        begin(node, slow)
        assert finish(node) == [[0]]


@pytest.mark.parametrize(("long_s", "goes_round"), [(1, True), (1e6, False)])
def test_a_node_behind_two_slow_ones_turns_to_the_store_if_the_wait_is_long(
    make_node, monkeypatch, long_s, goes_round
):
    monkeypatch.setattr(fetch, "TICK_S", 0.01)
    monkeypatch.setattr(fetch, "_TURN_S", 0.01)
    monkeypatch.setattr(fetch, "_LONG_S", long_s)
    second, node = make_node(), make_node()
    window = Window(len(FILE), 2 * len(FILE))
    digest = second.head.offer(FILE, "filesystem").digest
    with closing(relay.RelayServer(place(second), digest, window, lambda: Pace(place=2))):
        begin(node, second)
        reach(node, 0)
        while window.end < 300 and not node.head.downloads:
            window.append(FILE[window.end :][:1])
            time.sleep(0.002)
        assert bool(node.head.downloads) == goes_round
        window.append(FILE[window.end :])
        finish(node)


def test_each_node_tells_its_follower_its_place_in_the_chain(make_node, monkeypatch):
    monkeypatch.setattr(fetch, "TICK_S", 0.01)
    monkeypatch.setattr(fetch.Fetch, "_try_others", lambda *arguments: None)
    monkeypatch.setattr(relay, "_HEARTBEAT_S", 0.01)
    last = chain_at(make_node, 3)[-1]
    with closing(caller(last, last.source)) as follower:
        follower.open(MIB)
        eventually(lambda: follower.read() == b"" and follower.pace.place == 3)


def test_a_node_whose_disk_hangs_tells_its_follower_to_go_round_it(make_node, monkeypatch):
    monkeypatch.setattr(fetch, "TICK_S", 0.01)
    monkeypatch.setattr(fetch, "IDLE_S", 0.05)
    monkeypatch.setattr(relay, "_HEARTBEAT_S", 0.01)
    monkeypatch.setattr(download, "_WINDOW_ALONE", MIB)
    monkeypatch.setattr(download, "MAX_WINDOW", MIB)
    hung, node = make_node(), make_node()
    released, write = threading.Event(), FileDevice.write

    def hanging(device, offset, data):
        if device.size == 16 * MIB and offset:
            released.wait()
        write(device, offset, data)

    monkeypatch.setattr(FileDevice, "write", hanging)
    try:
        begin(hung, disk="serial=large")
        begin(node, hung)
        ((resumed_at, *_),) = finish(node)
    finally:
        released.set()
    assert resumed_at < 2 * MIB


def test_a_follower_waits_for_the_store_with_the_first_node(make_node, monkeypatch):
    monkeypatch.setattr(fetch, "TICK_S", 0.01)
    monkeypatch.setattr(fetch, "IDLE_S", 0.05)
    monkeypatch.setattr(relay, "_HEARTBEAT_S", 0.01)
    first, second = make_node(), make_node()
    second.head.mishaps += [503] * 1000
    begin(first, up_to=0)
    begin(second, first)
    assert "behind another node" in second.head.report(second.task, "waiting")["detail"]
    first.head.let_through()
    finish(first, second)


def test_a_chain_goes_on_with_the_new_key_of_a_restarted_head(make_node):
    first, second = chain_at(make_node, 2)
    key = new_key()
    first.head.change(relay=place(first, key=key))
    second.head.change(relay=place(second, first, key=key))
    third = make_node()
    begin(third, relay=place(third, second, key=key))
    reach(third, MIB)
    first.head.let_through()
    assert finish(first, second, third) == [[0], [], []]


def test_a_job_takes_a_node_out_of_a_paused_chain_in_mid_write(make_node):
    first, taken = chain_at(make_node, 2)
    first.head.change(is_paused=True)
    with closing(caller(taken, taken.source)) as standby:
        standby.open(MIB)
        key = new_key()
        taken.head.let_through(2 * MIB)
        taken.head.change(relay=place(taken, key=key, chain="job"))
        with pytest.raises(OSError):
            while True:
                assert not standby.read()
    fresh = make_node()
    begin(fresh, relay=place(fresh, taken, key=key, chain="job"))
    reach(fresh, 2 * MIB)
    taken.head.let_through()
    assert finish(taken, fresh) == [[MIB], []]


def test_a_paused_node_stops_taking_the_old_key(make_node):
    (node,) = chain_at(make_node, 1)
    node.head.change(is_paused=True)
    node.head.until(lambda: "waiting for the writes" in node.head.reports[-1]["detail"])
    node.head.change(relay=place(node, key=new_key()))

    def is_refused():
        with closing(caller(node, node.source)) as stream, suppress(ConnectionError):
            stream.open(0)
            return False
        return True

    eventually(is_refused)


@pytest.mark.limit("Connections to a node that relays", "agent.transfer.relay.MAX_CONNECTIONS")
def test_callers_beyond_the_limit_are_hung_up_on(make_node):
    (node,) = chain_at(make_node, 1)
    with ExitStack() as stack:
        for _ in range(relay.MAX_CONNECTIONS):
            stack.enter_context(closing(caller(node, node.source))).open(MIB)
        with closing(caller(node, node.source)) as one_more, pytest.raises(OSError):
            one_more.open(MIB)
    node.head.let_through()
    assert finish(node) == [[0]]


@pytest.mark.limit("An image in the memory of a node", "agent.transfer.download.MAX_WINDOW")
def test_a_window_forgets_the_oldest_bytes_that_the_writer_has_had():
    window = Window(100, capacity=20)
    for number in range(10):
        window.append(bytes([number]) * 10)
        assert window.take(10, 0) == bytes([number]) * 10
    assert window.read(85, 100, 0) == bytes([8]) * 5
    with pytest.raises(Gone):
        window.read(79, 1, 0)
