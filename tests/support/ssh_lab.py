"""A lab with the users ann, bob and cat, in a network of its own. Needs root."""

import fcntl
import json
import os
import pty
import select
import shutil
import subprocess
import sys
import termios
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from support import tiny_images
from support.lab import PROGRAMS, Lab, eventually
from support.namespace import Namespace

USERS = {"ann": 61101, "bob": 61102, "cat": 61103}
#: The nodes' accounts besides root. The site's key opens `site`.
_ON_NODES = {"ann": (61101, "/bin/bash"), "bob": (61102, "/bin/tcsh"), "site": (61104, "/bin/sh")}
_PORT = 2222
_CONFIG = """\
HostKey /run/node/host_key
AuthorizedKeysFile /run/node/keys.%u /run/node/site.%u
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
Subsystem sftp internal-sftp
StrictModes no
UsePAM no
PrintMotd no
LogLevel QUIET
"""
_BOOT = """
folder=$1 name=$2; shift 2
hostname "$name"
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/node
mount --bind "$folder" /run/node
mount --bind /run/node/passwd /etc/passwd
mount -t tmpfs none /tmp
mount -t tmpfs none /var/tmp
exec "$@"
"""
# As inetd does, so that each connection finds the keys of the moment.
_LISTEN = """
import socket, subprocess, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
print("up", flush=True)
while True:
    with server.accept()[0] as line:
        subprocess.Popen(sys.argv[3:], stdin=line, stdout=line)
"""


class UsersLab(Lab):
    """Its nodes are folders on this host. Everybody may use the managed image `mine`."""

    def __init__(self, *arguments, nodes=2):
        self.namespace = Namespace(own_pids=False)
        beside = SimpleNamespace(namespace=self.namespace, user=None, env={})
        super().__init__(*arguments, nodes=nodes, agent=True, beside=beside)
        self.cleanup = ExitStack()
        rows = [_row("root", 0, self._make_home("root", 0))]
        rows += [_row(name, uid, self._make_home(name, uid)) for name, uid in USERS.items()]
        (self.root / "passwd").write_text("".join(rows) + Path("/etc/passwd").read_text())
        (self.root / "passwd").chmod(0o644)
        self.namespace.run("mount", "--bind", self.root / "passwd", "/etc/passwd")
        self.var_tmp = self.root / "var-tmp"
        self.var_tmp.mkdir()
        self.var_tmp.chmod(0o1777)
        self.namespace.run("mount", "--bind", self.var_tmp, "/var/tmp")

    def __enter__(self):
        try:
            self.start()
            root = tiny_images.root_folder(self.root / "image")
            self.run(
                "cobaltlike", "images", "add", "mine", tiny_images.tarball(root, self.work / "t")
            )
            self.run("cobaltlike", "images", "share", "mine", "--all")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        with self.cleanup:
            self.cleanup.callback(self.namespace.close)
            self.close()

    def home(self, user):
        return self.root / "home" / user

    def start_as(self, user, line, **options):
        """A line of shell, in the user's home folder."""
        uid = USERS.get(user, 0)
        ids = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        words = [*self.namespace.enter(None, self.home(user)), *ids, "/bin/sh", "-ec", line]
        env = {"HOME": str(self.home(user)), "SHELL": "/bin/sh", "LANG": "C.UTF-8", "TERM": "dumb"}
        env |= {"PATH": f"{PROGRAMS}:/usr/bin:/bin", "COBALTLIKE_SERVER": str(self.folder / "run")}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(words, env=env, text=True, **streams | options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def attempt(self, user, line, input=""):
        process = self.start_as(user, line)
        out, err = process.communicate(input, timeout=150)
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(line, process.returncode, out, err)

    def sh(self, user, line, input=""):
        done = self.attempt(user, line, input)
        assert done.returncode == 0, done
        return done.stdout

    def refusal(self, user, line, input=""):
        done = self.attempt(user, line, input)
        assert done.returncode != 0, done
        return done.stderr

    def terminal(self, user, line):
        return Terminal(lambda **options: self.start_as(user, f"exec {line}", **options))

    def allocate(self, user, image="mine", **fields):
        """An interactive job that nobody attends. Returns its id at once."""
        spec = {"user": user, "mode": "interactive", "nodes": 2, "walltime": 30, "kernel": image}
        return self.queue_manager.add_jobs([spec | {"outputdir": "/", **fields}])[0]["jobid"]

    def running(self, user, image="mine", **fields):
        self.reach(jobid := self.allocate(user, image, **fields), "running")
        return jobid

    def end_jobs(self):
        self.queue_manager.del_jobs([{"jobid": "*"}])
        eventually(lambda: not self.queue_manager.get_jobs([{"jobid": "*"}]))

    def _make_home(self, user, uid):
        (home := self.home(user)).mkdir(parents=True)
        home.parent.chmod(0o755)
        home.chmod(0o700)
        os.chown(home, uid, uid)
        return home


class SshLab(UsersLab):
    """Each node is a real sshd, with its agent's keys, and its own processes and /tmp."""

    def __init__(self, program):
        super().__init__()
        self._sshd = program("sshd")
        self._nodes = {}
        key = self.root / "site_key"
        for name in (key, self.root / "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
        key.chmod(0o644)
        launch = {"driver": "ssh", "port": _PORT, "login": "site", "identity_file": str(key)}
        self.arguments.append(f"--set=system.pools.default.launch={json.dumps(launch)}")
        self.env["PYTHONPATH"] = str(Path(__file__).with_name("keyed_rack"))
        self.env["NODE_FOLDERS"] = str(self.root / "nodes")

    def start(self):
        super().start()
        nodes = self.system.get_resources([{"name": "*", "attributes": "*"}])
        self.addresses = {node["name"]: node["attributes"]["address"] for node in nodes}
        for name in self.addresses:
            self._install(self.root / "nodes" / name)
            self.boot(name)
            self.cleanup.callback(self.halt, name)

    def boot(self, name):
        apart = ["unshare", "--mount-proc", "--pid", "--uts", "--kill-child"]
        listen = [sys.executable, "-Sc", _LISTEN, self.addresses[name], _PORT]
        setup = ["sh", "-ec", _BOOT, "sh", self.root / "nodes" / name, name]
        sshd = [self._sshd, "-i", "-f", "/run/node/config"]
        node = self.namespace.start(*apart, *setup, *listen, *sshd, stdout=subprocess.PIPE)
        self._nodes[name] = node
        assert node.stdout.readline() == b"up\n"

    def halt(self, name):
        if node := self._nodes.pop(name, None):
            node.kill()
            node.communicate()  # Until the listener has gone too.

    def _install(self, folder):
        accounts = {"root": (0, "/bin/sh"), "sshd": (61105, "/bin/false"), **_ON_NODES}
        rows = []
        for name, (uid, shell) in accounts.items():
            (folder / name).mkdir(parents=True)
            os.chown(folder / name, uid, uid)
            rows.append(_row(name, uid, f"/run/node/{name}", shell))
        (folder / "passwd").write_text("".join(rows))
        (folder / "config").write_text(_CONFIG)
        shutil.copy(self.root / "site_key.pub", folder / "site.site")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        shutil.copy(self.root / "host_key", folder)


class Terminal:
    """A process that has a pty as its controlling terminal."""

    def __init__(self, start, patience_s=120):
        self._patience_s = patience_s
        self._screen, line = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], line)
        self.process = start(**streams, start_new_session=True, preexec_fn=_take_terminal)
        os.close(line)
        self.shown = ""

    def type(self, text):
        os.write(self._screen, text.encode())

    def expect(self, text):
        """Returns what came before it."""
        while text not in self.shown:
            assert select.select([self._screen], [], [], self._patience_s)[0], self.shown
            try:
                self.shown += os.read(self._screen, 4096).decode(errors="replace")
            except OSError:
                raise AssertionError(f"it ended without {text!r}: {self.shown}") from None
        before, _, self.shown = self.shown.partition(text)
        return before

    def ask(self, words):
        """What the shell makes of these words. Their echo is told from it by the quotes."""
        self.type(f"echo '<''<' {words} '>''>'\n")
        self.expect("<<")
        return self.expect(">>").split()

    def close(self):
        os.close(self._screen)

    def status(self):
        status = self.process.wait(self._patience_s)
        self.close()
        return status


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _row(name, uid, home, shell="/bin/sh"):
    return f"{name}:*:{uid}:{uid}::{home}:{shell}\n"
