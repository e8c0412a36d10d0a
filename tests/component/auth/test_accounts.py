"""A lab with its own files of users and groups, which a test can change or make hang."""

import os
import socket
import xmlrpc.client
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.lab import Lab, UnixConnection, eventually
from support.namespace import Namespace

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount files of its own"),
]

ANN = 54321


class Site(Lab):
    """All mounts are in a namespace, and the host's accounts stay as they are."""

    def __init__(self, namespace):
        super().__init__(tls=True, beside=SimpleNamespace(namespace=namespace, user=None, env={}))
        self.namespace = namespace
        self.set_account()
        for name in ("passwd", "shadow"):
            namespace.run("mount", "--bind", self.root / name, f"/etc/{name}")

    def set_account(self, uid=ANN, ageing="20000:0:99999:7::"):
        ann = f"ann:x:{uid}:{uid}::/tmp:/bin/sh\n"
        (self.root / "passwd").write_text(ann + Path("/etc/passwd").read_text())
        (self.root / "shadow").write_text(f"ann:!:{ageing}:\n")

    def hang(self, name):
        """A look-up opens the file, and waits for a writer that never comes."""
        os.mkfifo(fifo := self.root / f"hanging-{name}")
        self.namespace.run("mount", "--bind", fifo, f"/etc/{name}")


@pytest.fixture
def site():
    with closing(Namespace()) as namespace, closing(Site(namespace)) as site:
        site.start()
        yield site


@contextmanager
def call_as_ann(site, daemon, method):
    """Send a call. Gives a function that waits for the answer."""
    with closing(UnixConnection(site.folder / f"run/{daemon}.sock")) as connection:
        os.seteuid(ANN)
        try:
            connection.connect()
        finally:
            os.seteuid(0)
        connection.request("POST", "/RPC2", xmlrpc.client.dumps((), method))
        yield lambda: xmlrpc.client.loads(connection.getresponse().read())[0][0]


def test_a_hanging_directory_stalls_neither_a_daemon_nor_calls_between_daemons(site):
    with call_as_ann(site, "service-location", "add_token") as answer:
        assert answer()["user"] == "ann"
    site.hang("passwd")
    with call_as_ann(site, "scheduler", "ping") as answer:
        window = {"name": "r", "nodecount": 1, "start": 4e9, "duration": 60}
        assert site.scheduler.add_reservations([window])
        assert site.queue_manager.get_queues([{"name": "R.r"}])
        with pytest.raises(xmlrpc.client.Fault, match=f"cannot look up uid {ANN}") as refusal:
            answer()
    assert refusal.value.faultCode == 20


def test_the_forker_starts_while_the_directory_hangs(site):
    site.hang("group")
    site.kill("forker")
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(20)
        eventually(lambda: line.connect_ex(str(site.folder / "run/forker.sock")) == 0)
        line.sendall(b'["names"]\n')
        assert line.recv(99) == b'{"result": []}\n'


IS_IN_ANY = """
from functools import partial
from twisted.internet import task
from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.threads import ThreadWorker

async def main(reactor):
    directory = Directory(reactor, partial(ThreadWorker, reactor))
    try:
        print(await directory.is_in_any("ann", ["none", "g199"]))
    except Exception as error:
        print(error)

task.react(main)
"""


def test_a_user_may_be_in_many_groups_and_a_hang_over_them_leaves_the_reactor_running(site):
    groups = "".join(f"g{number}:x:{60000 + number}:ann\n" for number in range(200))
    (site.root / "group").write_text(groups)
    site.namespace.run("mount", "--bind", site.root / "group", "/etc/group")
    assert site.run("python", "-c", IS_IN_ANY).stdout == "True\n"
    site.hang("group")
    assert "cannot look up the groups of 'ann'" in site.run("python", "-c", IS_IN_ANY).stdout


def over_tls(site, token):
    """What qstat writes to its standard error, with this token."""
    authority = site.folder / "network/ca.pem"
    variables = {"SERVER": token["server"], "TOKEN": token["token"], "CA": str(authority)}
    env = site.env | {f"COBALTLIKE_{key}": value for key, value in variables.items()}
    return site.run("qstat", env=env, check=False).stderr


@pytest.mark.parametrize("ageing", ["20000:0:99999:7::0", "20000:0:30:7:5:"])
def test_the_token_of_an_expired_account_is_refused_until_the_account_is_renewed(site, ageing):
    token = site.proxy("service-location").add_token("ann")
    assert over_tls(site, token) == ""
    site.set_account(ageing=ageing)
    site.kill("system")  # It asks the forker when it starts, so we need not wait for its period.
    assert "the account ann has expired; ask an admin" in eventually(
        lambda: over_tls(site, token), 20
    )
    site.set_account(ageing="20000:0:30:7::99999")
    site.kill("system")
    eventually(lambda: over_tls(site, token) == "")


def test_a_token_does_not_pass_to_a_later_account_of_its_name(site):
    token = site.proxy("service-location").add_token("ann")
    site.set_account(uid=ANN + 1)
    assert "is for an earlier account of the name ann" in over_tls(site, token)
    assert over_tls(site, site.proxy("service-location").add_token("ann")) == ""
