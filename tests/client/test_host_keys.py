"""Away from the head node, ssh meets a node that a build has given a new host key."""

import subprocess
from pathlib import Path

import pytest
from support.sshd import Sshd, needs_root

from cobaltlike.client._remote.hosts import hosts_in, hosts_of_this_job
from cobaltlike.drivers.ssh import SshSettings

pytestmark = [pytest.mark.real, needs_root]


@pytest.fixture
def log_in(tmp_path, program):
    """As a user who has stored the key of an earlier build."""
    (tmp_path / "node").mkdir()
    sshd = Sshd(tmp_path / "node", program)
    stale = f"node {sshd.key.with_suffix('.pub').read_text()}"
    (known := tmp_path / "known_hosts").write_text(stale)
    (config := tmp_path / "config").write_text(
        f"HostName 127.0.0.1\nHostKeyAlias node\nPort {sshd.port}\nUser sh\n"
        f"IdentityFile {sshd.key}\nUserKnownHostsFile {known}\n"
    )

    def run(host, *more):
        command = [*host.ssh, *more, "-F", config, "--", host.address, "echo in"]
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    run.port, run.known = sshd.port, known
    yield run
    sshd.stop()
    assert known.read_text() == stale


def from_a_login_node(settings):
    login = {"ssh": settings.client(), "port": settings.port, "login": None, "scratch": "/tmp"}
    return hosts_in({"hosts": [["n1", "127.0.0.1", 0]], "logins": [login]}, is_head=False)[0]


def test_a_client_goes_by_stored_keys_only_where_the_site_does(log_in):
    done = log_in(from_a_login_node(SshSettings(port=log_in.port)))
    assert (done.stdout, done.stderr) == ("in\n", "")
    lasting = SshSettings(port=log_in.port, known_hosts_file=Path("/etc/site_known_hosts"))
    assert "Host key verification failed" in log_in(from_a_login_node(lasting)).stderr


def test_a_script_on_a_node_goes_by_the_image_s_list_alone(log_in, tmp_path, monkeypatch):
    (tmp_path / "nodes").write_text("n1\nn2\n")
    job = {"COBALT_JOBID": "1", "COBALT_NODEFILE": tmp_path / "nodes", "COBALTLIKE_HOST": "n1"}
    for name, value in (job | {"COBALTLIKE_SERVER": tmp_path / "none"}).items():
        monkeypatch.setenv(name, str(value))
    other = hosts_of_this_job()[1]
    assert log_in(other).stdout == "in\n"
    listed = log_in(other, f"-oGlobalKnownHostsFile={log_in.known}")
    assert "Host key verification failed" in listed.stderr
