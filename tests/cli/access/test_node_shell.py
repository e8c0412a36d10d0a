"""A shell through a site's own program in place of ssh, as a lease may have."""

import os
import subprocess
from types import SimpleNamespace

from support.lab import eventually

from cobaltlike.cli.access._node_shell import NodeShell
from cobaltlike.client._remote import logins as job_logins
from cobaltlike.drivers.launch import Login
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.system.access.node_access import _on_the_wire


def test_the_sites_program_gets_the_host_and_the_command_as_arguments(tmp_path, monkeypatch):
    program = tmp_path / "oarsh"
    program.write_text('#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; echo "$2"; sh -c "$3"\n')
    program.chmod(0o755)
    key = os.urandom(8).hex()
    (work := tmp_path / f"cobaltlike-{key}-n1/work").mkdir(parents=True)
    login = _on_the_wire(Login(SshSettings(program=str(program)), str(tmp_path)), False)
    facts = {"head": "h", "key": key, "user": "ann", "env": {"OAR_JOB_ID": "7 '"}}
    facts |= {"hosts": [["n1", "n1.example", 0]], "logins": [login]}
    monkeypatch.setattr(job_logins, "Connection", lambda *_: SimpleNamespace(call=lambda *_: facts))
    logins = job_logins.JobLogins(1, "/none")
    line = 'echo "$OAR_JOB_ID"; pwd; cat "$COBALT_NODEFILE"; echo "$COBALT_NODEFILE"'
    with NodeShell(logins, logins.host(None), line).opened(stdout=subprocess.PIPE) as process:
        *said, node_file = process.communicate()[0].decode().splitlines()
    assert said == ["n1.example", "7 '", str(work), "n1"]
    eventually(lambda: not os.path.exists(node_file))
