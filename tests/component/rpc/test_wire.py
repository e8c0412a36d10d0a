"""What the real daemons do with good and bad requests."""

import json
import os
import socket
import xmlrpc.client
from contextlib import closing
from http.client import HTTPConnection

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.lab import DAEMONS, UnixConnection

from cobaltlike.client._connection import Connection
from cobaltlike.component.rpc.dispatch import MAX_DEPTH
from cobaltlike.component.rpc.http_server import MAX_BODY
from cobaltlike.config.settings import load_settings
from cobaltlike.timing.waiting import SLICE

XML, JSON = "text/xml", "application/json"


def post(lab, body, kind=JSON):
    connection = UnixConnection(lab.folder / "run/queue-manager.sock")
    connection.request("POST", "/RPC2", body, {"Content-Type": kind})
    return connection.getresponse().read()


def complaint(reply, kind):
    if kind == JSON:
        return json.loads(reply)["error"]["message"]
    with pytest.raises(xmlrpc.client.Fault) as caught:
        xmlrpc.client.loads(reply)
    return caught.value.faultString


def xml_call(value):
    parameters = f"<params><param><value>{value}</value></param></params>"
    return f"<methodCall><methodName>ping</methodName>{parameters}</methodCall>"


def json_call(parameters, method="ping"):
    return f'{{"jsonrpc": "2.0", "id": 7, "method": "{method}", "params": {parameters}}}'


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize("name", DAEMONS)
def test_every_daemon_has_cobalts_built_in_methods(lab, name):
    daemon = lab.proxy(name)
    assert daemon.get_name() == name
    assert daemon.get_implementation() in ("cluster_system", "cqm", "bgsched")
    assert daemon.ping(1, "a", None) == [1, "a", None]
    assert daemon.listMethods() == daemon.system.listMethods()
    assert all(daemon.methodHelp(method) for method in daemon.listMethods())
    least, most, mean = daemon.get_statistics()["ping"]
    assert 0 <= least <= mean <= most
    assert f"{name}.db" in daemon.save(str(lab.work / "state"))
    assert not (lab.work / "state").exists()


TEXT = st.text(st.characters(min_codepoint=32, max_codepoint=0xD7FF) | st.sampled_from("\t\n\r😀"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(VALUES)
def test_what_json_brings_in_xml_can_carry_out(lab, value):
    from cobaltlike.component.rpc.xmlrpc import _values

    assert json.loads(post(lab, json_call(json.dumps([value]))))["result"] == [value]
    reply = b"<methodResponse><params><param>%b</param></params></methodResponse>" % _values(
        [value]
    )
    assert reply.isascii()
    assert xmlrpc.client.loads(reply)[0] == (value,)


BAD = {
    "empty": (XML, "", "malformed XML"),
    "cut short": (XML, "<methodCall><methodName>ping", "malformed XML"),
    "not a call": (XML, "<html/>", "malformed XML-RPC"),
    "bad number": (XML, xml_call("<int>x</int>"), "malformed XML-RPC"),
    "half a member": (
        XML,
        xml_call("<struct><member><name>a</name></member></struct>"),
        "malformed",
    ),
    "odd encoding": (XML, "<?xml version='1.0' encoding='x'?><a/>", "malformed XML"),
    "doctype": (XML, '<!DOCTYPE a [<!ENTITY e "x">]>' + xml_call("&e;"), "DOCTYPE"),
    "doctype in utf-16": (XML, ("<!DOCTYPE a>" + xml_call("")).encode("utf-16"), "DOCTYPE"),
    "deep xml": (XML, xml_call("<array><data><value>" * 50_000), "nested deeper"),
    "nan in xml": (XML, xml_call("<double>nan</double>"), "not a finite number"),
    "binary": (XML, xml_call("<base64>AA==</base64>"), "which no method takes"),
    "huge int": (XML, xml_call(f"<int>{2**63}</int>"), "64 bits"),
    "not json": (JSON, "{", "malformed JSON"),
    "not utf-8": (JSON, b'"\xff"', "malformed JSON"),
    "not a request": (JSON, "3", "a request looks like"),
    "deep json": (JSON, "[" * 200_000, "nested deeper"),
    "nan in json": (JSON, json_call("[NaN]"), "not a finite number"),
    "overflow": (JSON, json_call("[1e999]"), "not a finite number"),
    "escape": (
        JSON,
        json_call(r'[{"jobname": "\u001b"}]'),
        r"'jobname' holds the character '\x1b'",
    ),
    "surrogate": (JSON, json_call(r'["\ud800"]'), "XML forbids"),
    "unknown": (JSON, json_call("[]", "get_job"), "no method 'get_job'; did you mean 'get_jobs'?"),
    "private": (JSON, json_call("[]", "stop"), "no method 'stop'"),
    "too few": (JSON, json_call("[]", "get_jobs"), "get_jobs(specs): missing a required"),
    "wrong type": (JSON, json_call("[[3]]", "get_jobs"), "specs[0]: expected object, got int"),
    "own caller": (JSON, json_call('{"specs": [], "caller": 0}', "add_jobs"), "unexpected keyword"),
    "long batch": (JSON, "[" + ",".join([json_call("[]")] * 101) + "]", "1 to 100 calls"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_a_clear_fault(lab, case):
    kind, body, words = BAD[case]
    assert words in complaint(post(lab, body, kind), kind)
    assert lab.queue_manager.ping(1) == [1]


@pytest.mark.limit("Nesting of an argument", "component.rpc.dispatch.MAX_DEPTH")
def test_nesting_is_allowed_up_to_the_limit(lab):
    assert lab.system.ping(nested(MAX_DEPTH - 1)) == [nested(MAX_DEPTH - 1)]
    with pytest.raises(xmlrpc.client.Fault, match="limit of 32"):
        lab.system.ping(nested(MAX_DEPTH))


@pytest.mark.parametrize("kind", [XML, JSON])
@pytest.mark.limit("A request's body", "component.rpc.http_server.MAX_BODY")
def test_bodies_are_allowed_up_to_16_mib(lab, kind):
    body = (json_call('["fits"]') if kind == JSON else xml_call("fits")).ljust(MAX_BODY)
    assert b"fits" in post(lab, body, kind)
    assert "limit is 16 MiB" in complaint(post(lab, body + " ", kind), kind)
    assert "limit is 16 MiB" in complaint(post(lab, iter([body.encode(), b" "]), kind), kind)


@pytest.mark.limit("A body sent to the nodes' listener", "component.main._MAX_NODE_BODY")
def test_nodes_may_send_4_kib(lab):
    def call(size):
        own = load_settings(lab.folder / "cobaltlike.yaml").system.callback
        with closing(HTTPConnection(own.address, own.port, timeout=60)) as connection:
            connection.request("POST", "/RPC2", xml_call("").ljust(size))
            return complaint(connection.getresponse().read(), XML)

    assert "has no method 'ping'" in call(4096)
    assert "the limit is 4096 bytes" in call(4097)


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(lab):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(30)
        connection.connect(str(lab.folder / "run/system.sock"))
        connection.sendall(b"POST /RPC2 HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\n")
        assert b"limit is 16 MiB" in connection.recv(4096)


def test_json_rpc_has_batches_notifications_named_arguments_and_its_own_codes(lab):
    notification = '{"jsonrpc": "2.0", "method": "ping"}'
    calls = [json_call('{"specs": [{"name": "*"}]}', "get_queues"), json_call("[]", "nope")]
    good, bad = json.loads(post(lab, f"[{','.join([*calls, notification])}]"))
    assert good == {"jsonrpc": "2.0", "id": 7, "result": [{"name": "default"}]}
    assert bad["error"]["code"] == -32601
    assert post(lab, notification) == b""


def test_a_listing_of_many_slices_is_whole_in_both_encodings(lab):
    specs = [lab.spec(user_hold=True, jobname=f"é{n}") for n in range(2 * SLICE + 1)]
    names = [job["jobname"] for job in lab.queue_manager.add_jobs(specs)]
    call = json_call('[[{"jobname": "*"}]]', "get_jobs")
    single, (batched, _) = json.loads(post(lab, call)), json.loads(post(lab, f"[{call},{call}]"))
    assert names == [spec["jobname"] for spec in specs]
    assert single["result"] == batched["result"] == [{"jobname": name} for name in names]
    lab.queue_manager.del_jobs([{"state": "user_hold"}])


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")  # The threads are pytest's.
def test_a_client_keeps_its_connection_but_not_across_a_restart_or_a_fork(lab):
    system = Connection("system", str(lab.folder / "run"), patience_s=0)
    lines = [system.call("ping", 1) and system._idle[0][0] for _ in range(2)]
    assert lines[0] is lines[1]
    if (child := os.fork()) == 0:
        os._exit(system._idle_socket() is not None)
    assert os.waitpid(child, 0)[1] == 0
    lab.kill("system")
    assert system.call("ping", 2) == [2]


def test_unknown_methods_have_cobalts_code_in_xml(lab):
    with pytest.raises(xmlrpc.client.Fault) as caught:
        lab.system.nope()
    assert caught.value.faultCode == 1


def test_a_second_instance_is_refused_and_the_first_goes_on(lab):
    for name in (*DAEMONS, "forker"):
        done = lab.run(
            "cobaltlike", "serve", name, "--config", lab.folder / "cobaltlike.yaml", check=False
        )
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert f"{name} is already running (pid {lab.pid(name)}" in done.stderr
    assert lab.reach(lab.submit())["exit_status"] == 0
