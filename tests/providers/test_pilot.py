"""What is asked of a pilot, what its scripts do, and how far a holder is believed."""

import os
import re
import secrets
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from support.lab import eventually

from cobaltlike.config.reader import parse
from cobaltlike.providers import LeaseRequest, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.providers.pilot import Pilot, provider, scripts
from cobaltlike.providers.pilot.protocol import MAX_BYTES, address
from cobaltlike.providers.pilot.request import pilot_request
from cobaltlike.providers.pilot.staging import stage


def wish(nodes=1, project=None, **attrs):
    return LeaseRequest("site-7", "ann", nodes, 61, "/work", "my job", project, attrs)


@pytest.mark.parametrize(
    ("nodes", "attrs", "count"),
    [(3, {}, 3), (1, {"cpus": "8"}, 1), (1, {"cpus": 9}, 2), (4, {"cpus": 1, "gpus": "4"}, 4)],
)
def test_cpus_and_gpus_count_as_the_nodes_that_they_take(nodes, attrs, count):
    assert Pilot.check(Pilot.Settings(), wish(nodes, **attrs)) == count


def test_the_order():
    attrs = {"stage_in": "a b/, /data/c>d/e", "stage_out": "x/y, z > /keep/", "queue": "debug"}
    site = Pilot.Settings(project="site", queue="normal", cleanup=True)
    order = pilot_request(site, wish(2, services="db --name 'a b', top", cleanup="false", **attrs))
    assert (order.cpus, order.runtime_min, order.name) == (16, 7, "my_job")
    assert (order.project, order.queue, order.cleanup) == ("site", "debug", False)
    assert order.services == (("db", "--name", "a b"), ("top",))
    assert order.stage_in == (("/work/a b/", "a b"), ("/data/c", "d/e"))
    assert order.stage_out == (("x/y", "/work/y"), ("z", "/keep/"))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"cpu": "2"}, "unknown attribute 'cpu'; did you mean 'cpus'?"),
        ({"resource": "other.site"}, "unknown attribute 'resource'"),
        ({"cpus": "0"}, "attribute cpus: '0' is not 1 or more"),
        ({"gpus": "-1"}, "attribute gpus: '-1' is not 0 or more"),
        ({"memory": "4G"}, "attribute memory: '4G' is not a whole number"),
        ({"nodes": 2, "cpus": "17"}, "take 3 nodes, but -n is 2"),
        ({"queue": "a --exclusive"}, "attribute queue: .* is not a name"),
        ({"project": "a\n#SBATCH -N 9"}, "project: .* is not a name"),
        ({"services": "db 'open"}, "attribute services: .* left open"),
        ({"services": "a,b,c,d,e,f,g,h"}, "attribute services: .* 7 is the limit"),
        ({"stage_in": "a > b > c"}, "attribute stage_in: .* is not SOURCE or SOURCE > TARGET"),
        ({"stage_in": "a > ../b"}, "attribute stage_in: .* within the pilot's sandbox"),
        ({"stage_out": "/etc/passwd"}, "attribute stage_out: .* within the pilot's sandbox"),
        ({"profile": "maybe"}, "attribute profile: 'maybe' is not true or false"),
    ],
)
def test_a_misshapen_wish_is_refused_by_name(changes, complaint):
    with pytest.raises(Refused, match=complaint):
        Pilot.check(Pilot.Settings(), wish(**changes))


def test_staging_copies_what_it_can(tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/deep/leaf").write_text("green")
    transfers = [("none", "a"), ("tree", "tree/deep/b"), ("tree", "c/d"), ("tree/deep/leaf", "e/")]
    assert stage(transfers, tmp_path, "out") == [
        "cannot stage out none: No such file or directory",
        f"cannot stage out tree: its copy {tmp_path}/tree/deep/b would lie within it",
    ]
    assert (tmp_path / "c/d/deep/leaf").read_text() == (tmp_path / "e/leaf").read_text() == "green"


def start_task(folder, argv, env=None, cwd="/"):
    for name in ("stdin", "signals"):
        (folder / name).touch()
    (folder / "task.sh").write_text(scripts.job(folder, argv, env or {}, cwd, 0o027))
    inherited = {"RP_PILOT_SANDBOX": str(folder), "PATH": os.defpath}
    return subprocess.Popen(["bash", folder / "task.sh"], env=inherited, stderr=subprocess.DEVNULL)


def test_a_task_gets_its_words_and_variables_unchanged(tmp_path):
    text = "$(id) `id` '\"\\ {0}\n!"
    env = {"PLAIN": text, "not.plain": text, "SHELLOPTS": "x", "ZED": "last"}
    for name in ("PLAIN", "not.plain", "ZED"):
        start_task(tmp_path, ["printenv", name], env).wait()
    start_task(tmp_path, ["sh", "-c", 'pwd; umask; printf %s "$0"', text], cwd="/no/such").wait()
    assert (tmp_path / "stdout").read_text() == f"{text}\n{text}\nlast\n{tmp_path}\n0027\n{text}"
    assert not (tmp_path / "task.sh").exists()


def test_a_signal_that_comes_before_the_task_starts_is_not_lost(tmp_path):
    (tmp_path / "signals").write_text("15\n")
    start_task(tmp_path, ["sleep", "600"]).wait()
    assert (tmp_path / "status").read_text() == "143\n"


def test_a_task_that_the_pilot_ends_leaves_no_status(tmp_path):
    task = start_task(tmp_path, ["sh", "-c", "echo on; exec sleep 600"])
    eventually(lambda: (tmp_path / "stdout").exists() and (tmp_path / "stdout").read_text())
    task.send_signal(signal.SIGTERM)
    task.wait()
    assert not (tmp_path / "status").exists()


def ask_holder(answer, uid=None):
    session = secrets.token_hex(8)
    record = provider._Record(session, os.geteuid() if uid is None else uid, 2, 60, 0)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address(session))
        listener.listen()

        def serve():
            with listener.accept()[0] as connection:
                if connection.recv(100):
                    connection.send(answer, socket.MSG_NOSIGNAL)

        (thread := threading.Thread(target=serve)).start()
        try:
            return Pilot(Pilot.Settings(), Site("site-", 60, "", ""))._ask(record)
        finally:
            thread.join()


def test_a_holder_chooses_neither_a_command_nor_more_nodes():
    status = ask_holder(b'{"state": "", "hosts": ["a", "b", "c"], "through": ["evil"]}\n')
    assert (status.standing, status.hosts) == (LeaseStatus.ACTIVE, ("a", "b"))
    assert "evil" not in status.through
    assert ask_holder(b'{"state": "\\u001b[2J", "hosts": []}\n').reason == r"\x1b[2J"


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (b'{"state": "", "hosts": ["-oProxyCommand=x"]}\n', "a host that cannot be one"),
        (b"[]\n", "Expected `object`"),
        (b"[" * 100000 + b"\n", "nested too deeply"),
        (b" " * (MAX_BYTES + 1), "longer than the limit"),
    ],
    ids=["host", "shape", "depth", "length"],
)
def test_a_holder_s_nonsense_is_no_verdict(answer, complaint):
    with pytest.raises(Unreachable, match=complaint):
        ask_holder(answer)


def test_another_user_s_socket_is_not_the_holder():
    with pytest.raises(Unreachable, match="another user listens"):
        ask_holder(b"", uid=os.geteuid() + 1)


def test_the_example_names_every_setting(pytestconfig):
    text = (pytestconfig.rootpath / "etc/cobaltlike/providers/pilot.yaml").read_text()
    section = parse(re.sub(r"(?m)^( +)#(?=\w)", r"\1", text), Path("/etc/site.yaml"))
    (part,) = section.entries()["system"].entries()["providers"].entries().values()
    assert Pilot.check(part.read(Pilot.Settings, skip=["driver"]), wish()) == 1
    assert len(part.entries()) == 1 + len(Pilot.Settings.__struct_fields__)
