"""A real sshd whose PAM turns the job's user away is no dead node."""

import os
import threading

import pytest
from support.lab import eventually
from support.sshd import Sshd, needs_root

from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.forker.remote.first_login import FirstLogin

pytestmark = [needs_root, pytest.mark.real]


@pytest.fixture
def node(tmp_path, program):
    node = Sshd(tmp_path, program, pam=True)
    yield node
    node.stop()


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_node_that_is_booting_for_over_a_minute_is_waited_for(launch, forker, node):
    (nologin := node.run / "nologin").write_text("System is booting up.\n")
    launch("exit 7")
    threading.Timer(75, nologin.unlink).start()
    eventually(lambda: forker.report()["status"], within_s=150)
    assert forker.ending()[:2] == (7, None)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("is_watched", [True, False])
def test_a_user_whom_pam_refuses_costs_no_node(launch, forker, node, is_watched):
    (node.run / "denied").write_text("sh\n")
    launch("true", is_watched=is_watched)
    eventually(lambda: forker.report()["status"], within_s=150)
    status, cause, reason = forker.ending()
    assert (status, cause) == (255, "system")
    assert reason.startswith("cannot log in to n1: Connection closed by")


def test_a_refusal_is_told_from_a_server_that_only_hangs_up(node, tmp_path):
    (node.run / "denied").write_text("sh\n")
    (dying := tmp_path / "ssh").write_text("#!/bin/sh\necho Connection closed >&2; exit 255\n")
    dying.chmod(0o755)
    for settings, is_refused in ((node.settings(), True), ({"program": str(dying)}, False)):
        login = FirstLogin([*SshSettings(**settings).client(), "--", "127.0.0.1"], dict(os.environ))
        assert login.may_pass("Connection closed by 127.0.0.1 port 22")
        assert (login.is_refused, login.shortest_pause_s > 5) == (is_refused, is_refused)
