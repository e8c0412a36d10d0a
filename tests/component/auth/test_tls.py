"""A lab, used as from a login node."""

import configparser
import json
import socket
import ssl
import subprocess
import textwrap
import xmlrpc.client
from base64 import b64encode

import pytest
from msgspec.structs import replace
from support.lab import Lab

from cobaltlike.config import certificates
from cobaltlike.config.provision import provision
from cobaltlike.config.settings import load_settings
from cobaltlike.parsing.urls import split_url

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def lab():
    lab = Lab("--set=log_level=error", tls=True, agent=True)
    try:
        lab.start()
        lab.env["XDG_CONFIG_HOME"] = str(lab.root / "config")
        lab.home = lab.root / "config/cobaltlike"
        saved = json.loads(lab.run("cobaltlike", "token", "new", "--save", "--json").stdout)
        lab.env["COBALTLIKE_SERVER"] = lab.url = saved["server"]
        yield lab
    finally:
        lab.close()


def refusal(lab, *command, **variables):
    done = lab.run(*command or ["qstat"], env=lab.env | variables, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    return done.stderr


def test_a_job_runs_and_the_daemons_are_listed(lab):
    jobid = lab.run("qsub", "-t", "5", lab.script("echo hello")).stdout.strip()
    lab.run("cqwait", jobid)
    assert (lab.work / f"{jobid}.output").read_text() == "hello\n"
    lines = lab.run("slpstat").stdout.splitlines()
    assert lines[0].split() == ["Name", "Location", "Update", "Time"]
    assert [line.split()[0] for line in lines[2:]] == [
        "image-store",
        "queue-manager",
        "scheduler",
        "system",
    ]
    doctor = lab.run("cobaltlike", "doctor", "--config", lab.folder / "cobaltlike.yaml")
    assert doctor.stdout.endswith("no problems found\n")


def test_the_saved_cobalt_conf_gets_in_the_way_cobalts_clients_do(lab):
    conf = configparser.ConfigParser()
    conf.read(lab.home / "cobalt.conf")
    assert conf.has_section("cqm")
    keys = conf["communication"]
    assert set(keys) == {"password", "key", "cert", "ca"}
    context = ssl.create_default_context(cafile=keys["ca"])
    context.check_hostname = False
    body = xmlrpc.client.dumps(("system",), "locate").encode()
    head = b"POST /RPC2 HTTP/1.0\r\nAuthorization: Basic %b\r\nContent-Length: %d\r\n\r\n"
    address = split_url(conf["components"]["service-location"])
    with context.wrap_socket(socket.create_connection(address, 30)) as line:
        line.sendall(head % (b64encode(f"root:{keys['password']}".encode()), len(body)) + body)
        head, _, reply = line.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.split()[1] == b"200"
    assert b"content-length: %d" % len(reply) in head.lower()
    assert xmlrpc.client.loads(reply)[0][0].startswith("https://")


def test_the_manuals_example_of_xml_rpc_over_tls_works(lab, pytestconfig, monkeypatch):
    page = (pytestconfig.rootpath / "docs/rpc.rst").read_text()
    example = textwrap.dedent(page.partition("with a token::\n")[2].partition("\n\nWhat")[0])
    names = {"ssl": ssl, "xmlrpc": xmlrpc, "token": (lab.home / "token").read_text().strip()}
    monkeypatch.chdir(lab.home)
    exec(example.replace("head:8256", lab.url.removeprefix("https://")), names)
    assert names["jobs"].get_queues([{"name": "*"}]) == [{"name": "default"}]


def test_tokens_are_listed_and_revoked(lab):
    token = lab.run(
        "cobaltlike", "token", "new", "-u", "nobody", "--label", "laptop"
    ).stdout.strip()
    theirs = lab.env | {"COBALTLIKE_TOKEN": token}
    (listed,) = json.loads(lab.run("cobaltlike", "token", "list", "--json", env=theirs).stdout)
    assert (listed["user"], listed["label"], listed["state"]) == ("nobody", "laptop", "valid")
    assert token not in refusal(lab, "cobaltlike", "token", "revoke", token)
    assert "is revoked" in lab.run("cobaltlike", "token", "revoke", listed["id"], env=theirs).stdout
    advice = refusal(lab, COBALTLIKE_TOKEN=token)
    assert "was revoked" in advice
    assert advice.endswith("run: env -u COBALTLIKE_SERVER cobaltlike token new --save\n")
    assert lab.run("cobaltlike", "token", "list", "-u", "daemon").stdout.startswith("ID  User")
    assert "no valid token" in refusal(lab, "cobaltlike", "token", "revoke", "-u", "nobody")


def test_a_server_that_the_authority_does_not_vouch_for_is_not_given_the_token(lab, tmp_path):
    (tmp_path / "ca.pem").write_bytes(certificates.new_authority().public_pem)
    assert "cannot trust service-location" in refusal(lab, COBALTLIKE_CA=str(tmp_path / "ca.pem"))
    host, port = split_url(lab.url)
    alias = f"https://{int.from_bytes(socket.inet_aton(host))}:{port}"  # The same address.
    assert "mismatch" in refusal(lab, COBALTLIKE_SERVER=alias)


PING_AS_SCHEDULER = """
import pathlib, sys
from msgspec.structs import replace
from twisted.internet import task
from cobaltlike.component.auth.tls import Credentials
from cobaltlike.component.rpc.client import TlsPeer
from cobaltlike.config.settings import load_settings

async def main(reactor):
    ours = load_settings(pathlib.Path(sys.argv[1])).network
    strange = replace(ours, folder=pathlib.Path(sys.argv[2]))
    misled = Credentials(ours, "scheduler")
    misled.as_client = lambda host: Credentials.as_client(misled, "other.example.org")
    for credentials in (Credentials(ours, "scheduler"), Credentials(strange, "scheduler"), misled):
        try:
            print(await TlsPeer(reactor, credentials, "system").call("ping", 1))
        except Exception as error:
            print(error)

task.react(main)
"""


def test_a_daemon_too_verifies_the_other_before_it_shows_its_token(lab, tmp_path):
    ours = load_settings(file := lab.folder / "cobaltlike.yaml").network
    provision(replace(ours, folder=tmp_path))
    done = lab.run("python", "-c", PING_AS_SCHEDULER, file, tmp_path)
    known, other_authority, other_name = done.stdout.splitlines()
    assert known == "[1]"
    for words in (other_authority, other_name):
        assert words.endswith("has no certificate for that host from our authority")


def test_a_wrong_setup_is_named(lab, tmp_path):
    assert "https://HOST:PORT" in refusal(lab, COBALTLIKE_SERVER=lab.url.replace("https", "http"))
    assert "no token in" in refusal(lab, XDG_CONFIG_HOME=str(tmp_path))
    assert "holds no token" in refusal(lab, COBALTLIKE_TOKEN="a\r\nb")
    assert "no certificate" in refusal(lab, COBALTLIKE_CA=str(lab.home / "token"))
    (lab.home / "token").chmod(0o644)
    try:
        assert "chmod 600" in refusal(lab)
    finally:
        (lab.home / "token").chmod(0o600)


def test_what_an_admin_does_is_logged_at_any_level_but_not_what_daemons_do(lab):
    lab.run("nodeadm", "--down", "--reason", "fan\u202e", "node04")
    lab.system.nodes_up(["node04"], "somebody-else")
    with pytest.raises(xmlrpc.client.Fault):
        lab.queue_manager.add_queues([{"name": "default"}])
    lab.reach(lab.submit(envs={"KEY": "s3cret"}))
    admin = subprocess.run(["id", "-un"], capture_output=True, text=True).stdout.strip()
    down, up = (lab.folder / "log/system.log").read_text().splitlines()[-2:]
    assert f"admin {admin} from 127." in down
    assert "nodes_down(node_list=['node04']" in down
    assert down.endswith(r"reason='fan\u202e'): done")
    call = "nodes_up(node_list=['node04'], user='somebody-else', reason=None)"
    assert f"admin {admin}: {call}: done" in up
    jobs = (lab.folder / "log/queue-manager.log").read_text()
    assert "refused: queue 'default' already exists" in jobs
    assert "add_jobs(" in jobs
    assert "s3cret" not in jobs
    assert "run_jobs" not in jobs


def test_nothing_listens_beyond_loopback(lab, program):
    listing = subprocess.run([program("ss"), "-Hltnp"], capture_output=True, text=True).stdout
    pids = [f"pid={lab.pid(name)}," for name in ("service-location", "system", "scheduler")]
    ours = [line.split()[3] for line in listing.splitlines() if any(pid in line for pid in pids)]
    assert len(ours) == 5  # The system daemon also listens for callbacks and for agents.
    assert all(address.startswith("127.") for address in ours)
