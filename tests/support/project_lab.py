"""A lab with three real Unix users in two projects, who call on the socket or over TLS.

    @pytest.fixture(scope="module")
    def lab():
        with ProjectLab("--set=scheduler.policy=easy") as lab:
            yield lab

    @NEEDS_ROOT
    @pytest.mark.parametrize("route", ROUTES)
    def test_it(lab, route):
        ann, bob, cat = lab.users(route)
        jobid = ann.qsub("-A", "optics")
        assert "not a member" in cat.refusal("qsub", "-A", "optics", "/bin/true")

Ann leads optics, and Bob is a member. Robots has the Unix group `builders`, which is Bob and Cat.
Bob's default is optics. `lab.run` is root's. The accounts exist only in the lab's namespace.
"""

import json
import os
import pwd
import subprocess
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.lab import PROGRAMS, Lab
from support.namespace import Namespace

ROUTES = ("socket", "tls")
NAMES = ("ann", "bob", "cat")
NEEDS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make other users")


class ProjectLab(Lab):
    def __init__(self, *arguments, **options):
        self.namespace = Namespace()
        beside = SimpleNamespace(namespace=self.namespace, user=None, env={})
        super().__init__(*arguments, tls=True, beside=beside, **options)
        taken = {entry.pw_uid for entry in pwd.getpwall()}
        ids = islice((number for number in count(47000) if number not in taken), 4)
        self.ids = dict(zip([*NAMES, "builders"], ids, strict=True))
        self._tokens = {}

    def __enter__(self):
        try:
            self._make_accounts()
            self.start()
            optics = {"members": ["ann", "bob"], "leads": ["ann"]}
            self.queue_manager.add_project("optics", optics)
            self.queue_manager.add_project("robots", {"groups": ["builders"]})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        try:
            self.close()
        finally:
            self.namespace.close()

    def users(self, route="socket"):
        return [LabUser(self, name, route) for name in NAMES]

    def set_builders(self, *names):
        """Change who is in the Unix group."""
        lines = [f"{name}:x:{self.ids[name]}:" for name in NAMES]
        lines.append(f"builders:x:{self.ids['builders']}:{','.join(names)}")
        self._write("group", lines)

    def token_of(self, name):
        if name not in self._tokens:
            self._tokens[name] = self.proxy("service-location").add_token(name)
        return self._tokens[name]

    def _make_accounts(self):
        lines = []
        for name in NAMES:
            uid, home = self.ids[name], self.root / name
            home.mkdir(0o700)
            os.chown(home, uid, uid)
            lines.append(f"{name}:x:{uid}:{uid}::{home}:/bin/sh")
        self._write("passwd", lines)
        self.set_builders("bob", "cat")
        for name in ("passwd", "group"):
            self.namespace.run("mount", "--bind", self.root / name, f"/etc/{name}")

    def _write(self, name, lines):
        """The host's file, with these lines before its own. It is changed in place."""
        (self.root / name).write_text("\n".join([*lines, Path("/etc", name).read_text()]))
        (self.root / name).chmod(0o644)


class LabUser:
    """Runs commands in their home folder, under their own uid."""

    def __init__(self, lab, name, route):
        self.name, self.home = name, lab.root / name
        ids = [f"--reuid={name}", f"--regid={name}", "--init-groups"]
        self._enter = [*lab.namespace.enter(cwd=self.home), "setpriv", *ids]
        self.env = lab.env | {"HOME": str(self.home), "USER": name, "LOGNAME": name}
        if route == "tls":
            token = lab.token_of(name)
            (authority := self.home / "ca.pem").write_text(token["ca"])
            authority.chmod(0o644)
            self.env["COBALTLIKE_SERVER"] = token["server"]
            self.env |= {"COBALTLIKE_TOKEN": token["token"], "COBALTLIKE_CA": str(authority)}

    def run(self, *command, check=True):
        words = [*self._enter, PROGRAMS / command[0], *map(str, command[1:])]
        done = subprocess.run(words, env=self.env, timeout=120, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stderr
        return done

    def refusal(self, *command):
        """What a command that must fail says."""
        done = self.run(*command, check=False)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def json(self, *command):
        return json.loads(self.run(*command, "--json").stdout)

    def qsub(self, *flags, body="true"):
        """Submits a job of one node and five minutes, unless the flags say otherwise."""
        words = "-n", 1, "-t", 5, *flags, "/bin/sh", "-c", body
        return self.run("qsub", *words).stdout.strip()
