"""Each provider leases from its real allocator under the units as shipped, set up by the manual."""

import json
import re

import pytest
import yaml
from admin.container import Container
from admin.test_systemd import AS_ANN, SETTINGS, TARGET, UNITS, install
from support.allocators.htcondor import COLLECTOR_PORT, SCHEDD, CondorPool
from support.allocators.oar import OarCluster
from support.allocators.spalloc import SpallocServer
from support.lab import PROGRAMS, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

HOME = "/var/lib/cobaltlike/home"


@pytest.fixture
def head_beside(wheel, tmp_path):
    """Makes a head node, in an allocator's network if there is one."""
    started = []

    def make(allocator=None):
        if allocator:
            started.append(allocator)
            allocator.start()
        network = allocator and f"/proc/{allocator.namespace.pid}/ns/net"
        started.append(head := Container(tmp_path, patience_s=900, network=network))
        head.boot()
        install(head, wheel)
        return head

    yield make
    for each in reversed(started):
        each.close()


def give(head, path, text):
    """A file that only the daemons' account can read."""
    head.path("/tmp/given").write_text(text)
    head.run("install", "-D", "-m600", "-o", "cobaltlike", "/tmp/given", path)


def lease(head, provider):
    """Runs a job on a lease, and returns its hosts once that has been given back."""
    settings = yaml.safe_load(head.path(SETTINGS).read_text())
    settings["system"]["providers"] = {"far": provider | {"poll_interval": "1s"}}
    head.path(SETTINGS).write_text(yaml.dump(settings))
    head.run("systemctl", "start", TARGET, *UNITS)
    head.run("cqadm", "--addq", "--start", "--setq", "provider=far maxleased=4", "far")
    job = ("qsub", "--follow", "-qfar", "-n1", "-t30", "/bin/sh", "-c", "cat $COBALT_NODEFILE")
    hosts = head.run(*AS_ANN, *job).stdout.split()

    def states():
        leases = json.loads(head.run("cobaltlike", "leases", "--all", "--json").stdout)
        return [one["state"] for one in leases]

    eventually(lambda: states() == ["released"], 300)
    return hosts


def test_spalloc(head_beside):
    head = head_beside(server := SpallocServer())
    assert lease(head, {"driver": "spalloc", **server.settings})[0].startswith("127.0.2.")
    assert not server.listing()


def test_htcondor_with_a_token(head_beside):
    head = head_beside(pool := CondorPool())
    tokens = "/var/lib/cobaltlike/condor-tokens"
    give(head, f"{tokens}/ours", (pool.folder / "tokens/ours").read_text())
    config = [f"COLLECTOR_HOST = 127.0.0.1:{COLLECTOR_PORT}", f"SEC_TOKEN_DIRECTORY = {tokens}"]
    config += ["SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS", "NETWORK_INTERFACE = 127.0.0.1"]
    head.path("/etc/cobaltlike/pool.conf").write_text("\n".join([*config, ""]))
    provider = {"driver": "htcondor", "condor_config": "pool.conf", "schedd": SCHEDD}
    assert lease(head, provider)[0].endswith(".test")
    assert not pool.listing()


def test_oar_through_a_front_end(head_beside):
    head = head_beside(cluster := OarCluster())
    for name in ("id_ed25519", "known_hosts"):
        text = cluster.namespace.run("cat", f"/var/lib/{cluster.user}/.ssh/{name}").stdout
        give(head, f"{HOME}/.ssh/{name}", text)
    ssh = {"login": cluster.user, "known_hosts_file": f"{HOME}/.ssh/known_hosts"}
    assert lease(head, {"driver": "oar", "frontend": "127.0.0.10", "ssh": ssh})[0].startswith(
        "node"
    )


def test_radical_pilot(head_beside):
    head = head_beside()
    # The head node borrows our libraries, but not the programs that come with them.
    for program in PROGRAMS.glob("radical-*"):
        copy = head.path(f"/opt/venv/bin/{program.name}")
        copy.write_bytes(
            re.sub(rb"\A#!.*python.*", b"#!/opt/venv/bin/python", program.read_bytes())
        )
        copy.chmod(0o755)
    assert lease(head, {"driver": "pilot"}) == ["localhost"]


def test_the_queue_manager_gets_the_mail_password_and_no_other_secret(head_beside):
    head = head_beside()
    for name in ("mail", "bmc"):
        head.run("sh", "-c", f"umask 077; echo s3cret >/etc/cobaltlike/secrets/{name}")
    settings = yaml.safe_load(head.path(SETTINGS).read_text())
    settings["mail"] = {"server": "127.0.0.1", "user": "u", "password_file": "credential:mail"}
    head.path(SETTINGS).write_text(yaml.dump(settings))
    head.run("systemctl", "start", TARGET, *UNITS)
    head.run("systemctl", "reload", "cobaltlike-queue-manager")
    pid = head.show("cobaltlike-queue-manager", "MainPID")
    passed = f"/proc/{pid}/root/run/credentials/cobaltlike-queue-manager.service"
    assert head.run("ls", passed).stdout.split() == ["mail"]
