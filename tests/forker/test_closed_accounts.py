"""A job that waited does not start once its account has expired, or its name is another's."""

import os
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.lab import Lab
from support.namespace import Namespace

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can run other users' jobs"),
]


@pytest.mark.parametrize(
    ("uid", "expires", "words"),
    [(54321, 1, "the account ann has expired"), (54322, 99999, "an earlier account of the name")],
)
def test_a_job_does_not_outlive_its_account(uid, expires, words):
    """The files of accounts are mounted in a namespace, so the host's stay as they are."""

    def set_account(uid, expires):
        ann = f"ann:x:{uid}:{uid}::/tmp:/bin/sh\n"
        (lab.root / "passwd").write_text(ann + Path("/etc/passwd").read_text())
        (lab.root / "shadow").write_text(f"ann:!:20000:0:99999:7::{expires}:\n")

    with closing(Namespace()) as namespace:
        beside = SimpleNamespace(namespace=namespace, user=None, env={})
        with closing(Lab(beside=beside)) as lab:
            set_account(54321, 99999)
            for name in ("passwd", "shadow"):
                namespace.run("mount", "--bind", lab.root / name, f"/etc/{name}")
            lab.work.chmod(0o777)
            lab.start()
            early, late = (lab.submit(user="ann", user_hold=held) for held in (False, True))
            assert lab.reach(early)["exit_status"] == 0
            set_account(uid, expires)
            lab.run("qrls", late)
            assert words in lab.reach(late)["reason"]
