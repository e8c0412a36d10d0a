"""With `allow_head: false`, nothing of a user's takes effect on the head node, or shows there."""

import os
import pwd

import pytest
from support.sshd import needs_root

from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.state import ProcessGroup

#: Runs a command in a mount namespace in which the first word is /etc/passwd.
WITH_ACCOUNTS = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"']


def task_for(settings=None, **fields):
    user = pwd.getpwuid(os.getuid()).pw_name
    fields = {"user": user, "location": ("n1",), "executable": "true", "events": ()} | fields
    group = ProcessGroup(id=1, task="t", walltime_s=100, grace_s=100, **fields)
    launcher = SshLauncher(SshLauncher.Settings(allow_head=False, **settings or {}), None)
    return forker_tasks.task_of(group, launcher.wrap(forker_tasks.script_of(group, 0), "127.0.0.1"))


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"LD_PRELOAD": "/home/ann/mine.so", "PATH": "/home/ann/bin"}},
        {"args": ("--version",)},
        {"stdin": "/home/ann/input"},
        {"cwd": "/home/ann"},
        {"script": b"#!/bin/sh\nid\n"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_placeholder_takes_nothing_from_its_job(fields):
    placeholder = {"mode": "interactive", "executable": "/bin/sleep"}
    assert task_for(**placeholder, **fields) == task_for(**placeholder)


def test_a_relay_has_the_jobs_words_only_in_its_private_text():
    task = task_for(args=("hunter2",), env={"LD_PRELOAD": "hunter2"}, cwd="/hunter2")
    assert task.relay
    assert "hunter2" not in repr(vars(task) | {"relay": None, "remote": task.remote["client"]})


@needs_root
@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        (".ssh/config", "ProxyCommand touch {mark}", ()),
        (".ssh/config", 'Match exec "touch {mark}"', ()),
        (".tcshrc", "touch {mark}", ("ProxyCommand=false",)),
    ],
)
def test_the_relays_ssh_runs_nothing_from_the_users_home(
    forker, node, tmp_path, program, file, text, options
):
    (home := tmp_path / "home").joinpath(".ssh").mkdir(parents=True)
    (home / file).write_text(text.format(mark=tmp_path / "mark") + "\n")
    (tmp_path / "passwd").write_text(f"root:x:0:0::{home}:{program('tcsh')}\n")
    forker.kill()
    forker.start(within=[*WITH_ACCOUNTS, tmp_path / "passwd"])
    # A proxy that fails looks like a login that is cut short, which is tried again for a minute.
    settings = node.launch_settings(options=options, lost_after_s=5 if options else 60)
    forker.ask("start", vars(task_for(settings)))
    assert forker.result()["status"] == (255 if options else 0)
    assert not (tmp_path / "mark").exists()
