"""A counterpart for each switch driver.

Each has the driver's `settings` and four `ports`, which begin in no VLAN and not isolated.
`states()` tells where they are without the driver's help.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.namespace import Namespace

KINDS = [
    "command",
    pytest.param("ovs", marks=pytest.mark.real),
    pytest.param("netmiko", marks=pytest.mark.real),
]


def make_switch(kind):
    return {"command": ScriptedSwitch, "ovs": OpenVswitch, "netmiko": Cisco}[kind]()


class _Counterpart:
    ports = ("p1", "p2", "p3", "p4")

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="switch-", dir="/tmp"))  # Short, for sockets.

    def close(self):
        shutil.rmtree(self.folder)


class ScriptedSwitch(_Counterpart):
    """A site's program, for a switch whose ports are files."""

    def __init__(self):
        super().__init__()
        (program := self.folder / "switch").write_text(_SCRIPT)
        program.chmod(0o755)
        self.settings = {"driver": "command", "program": program, "arguments": [self.folder]}
        for port in self.ports:
            self.add(port)

    def states(self):
        words = {path.name: path.read_text().strip() for path in self.folder.glob("p?")}
        return {port: int(word) if word.isdecimal() else word for port, word in words.items()}

    def down(self):
        (self.folder / "down").touch()

    def up(self):
        (self.folder / "down").unlink()

    def add(self, port):
        (self.folder / port).write_text("other\n")

    make_trunk = add

    def remove(self, port):
        (self.folder / port).unlink()


class OpenVswitch(_Counterpart):
    """In a network namespace of its own. A veth pair joins each port pN to the interface hN."""

    def __init__(self):
        super().__init__()
        self._namespace = Namespace(own_pids=False)
        folders = ("OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR")
        self._env = os.environ | dict.fromkeys(folders, str(self.folder))
        self._socket = self.folder / "db.sock"
        self._vsctl = ["ovs-vsctl", f"--db=unix:{self._socket}"]
        self.settings = {"driver": "ovs", "command": self._vsctl}
        self._namespace.run("ovsdb-tool", "create", self.folder / "conf.db", env=self._env)
        self._start_database()
        self.daemon = self._start("ovs-vswitchd", "--disable-system", f"unix:{self._socket}")
        self._namespace.run("sh", "-ec", _CABLES, "sh", *(port[1:] for port in self.ports))
        words = ["add-br", "sw", "--", "set", "Bridge", "sw", "datapath_type=netdev"]
        self.vsctl(*words, *(w for port in self.ports for w in ("--", "add-port", "sw", port)))

    def close(self):
        for process in (self.daemon, self._database):
            process.kill()
            process.wait()
        self._namespace.close()
        super().close()

    def vsctl(self, *words):
        command = [*self._vsctl, "--timeout=120", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def states(self):
        listing = ["--format=csv", "--no-headings", "--columns=name,tag,protected", "list", "Port"]
        rows = (line.split(",") for line in self.vsctl(*listing).splitlines())
        return {
            name: "none" if protected == "true" else int(tag) if tag.isdecimal() else "other"
            for name, tag, protected in rows
            if name in self.ports
        }

    def reach(self, expected):
        """For each port, those that get its broadcasts, whether it tags them or not."""
        done = self._namespace.run(sys.executable, "-c", _BROADCASTS, json.dumps(expected))
        return json.loads(done.stdout)

    def down(self):
        self._database.terminate()
        self._database.wait()

    def up(self):
        self._start_database()

    def add(self, port):
        self.vsctl("add-port", "sw", port)

    def remove(self, port):
        self.vsctl("del-port", port)

    def make_trunk(self, port):
        self.vsctl("set", "Port", port, "vlan_mode=native-untagged")

    def _start_database(self):
        remote = f"--remote=punix:{self._socket}"
        self._database = self._start("ovsdb-server", self.folder / "conf.db", remote)
        self.vsctl("--retry", "--no-wait", "init")

    def _start(self, program, *words):
        program = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
        command = ["setpriv", "--pdeathsig", "KILL", program, "-vconsole:off", "-vsyslog:off"]
        return self._namespace.start(*command, *words, env=self._env)


class Cisco(_Counterpart):
    """fake-switches, over SSH."""

    ports = tuple(f"FastEthernet0/{number}" for number in range(1, 5))

    def __init__(self):
        assert find_spec("fake_switches"), "scripts/test --real installs fake-switches"
        super().__init__()
        command = [sys.executable, "-P", Path(__file__).with_name("cisco_server.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen(command, **pipes, text=True, bufsize=1)
        port = int(self._server.stdout.readline())
        self.settings = {"driver": "netmiko", "host": "127.0.0.1", "port": port, "user": "admin"}
        files = {
            "known_hosts": f"[127.0.0.1]:{port} {self._server.stdout.readline()}",
            "password_file": "let-me-in",
            "enable_password_file": "enable-me",
        }
        for key, text in files.items():
            self.settings[key] = self.folder / key
            self.settings[key].touch(0o600)
            self.settings[key].write_text(text)

    def close(self):
        self._server.communicate()
        super().close()

    def states(self):
        return {
            name: ("other" if vlan else "none") if is_shut else vlan or "other"
            for name, (is_shut, vlan) in self._order("show").items()
            if name in self.ports
        }

    def down(self):
        self._order("down")

    def up(self):
        self._order("up")

    def add(self, port):
        self._order("add", port)

    def remove(self, port):
        self._order("remove", port)

    def make_trunk(self, port):
        self._order("trunk", port)

    def _order(self, *words):
        print(*words, file=self._server.stdin)
        return json.loads(self._server.stdout.readline())


_SCRIPT = """#!/bin/sh
cd "$1"; action=$2; shift 2
[ ! -e down ] || { echo "no route to host" >&2; exit 69; }
for word; do
    port=${word%=*}
    if [ "$action" = read ]; then
        [ ! -e "$port" ] || echo "$port $(cat "$port")"
    else
        [ -e "$port" ] || { echo "there is no $port" >&2; exit 1; }
        echo "${word#*=}" >new && mv new "$port"
    fi
done
"""

_CABLES = """
for n; do ip link add "p$n" up type veth peer "h$n"; ip link set "h$n" up; done
"""

# It waits for the frames that are expected, and then a little for any that are not.
_BROADCASTS = """
import json, os, select, socket, sys, time
expected, mark = json.loads(sys.argv[1]), os.urandom(8)
ends, got = {}, {port: set() for port in expected}
for port in expected:
    ends[port] = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    ends[port].bind(("h" + port[1:], 0))
rounds_left = 5
for _ in range(600):
    for port, end in ends.items():
        for tag in (b"", *(b"\\x81\\0" + vlan.to_bytes(2) for vlan in (100, 101, 4095))):
            source = b"\\2" + os.urandom(5)
            end.send(b"\\xff" * 6 + source + tag + b"\\x88\\xb5" + bytes(40) + mark + port.encode())
    time.sleep(0.05)
    for port, end in ends.items():
        while select.select([end], [], [], 0)[0]:
            _, found, sender = end.recv(2000).partition(mark)
            if found:
                got[sender.decode()].add(port)
    rounds_left -= all(got[port] >= set(expected[port]) for port in expected)
    if not rounds_left:
        break
print(json.dumps({port: sorted(others) for port, others in got.items()}))
"""
