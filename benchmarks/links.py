"""Network namespaces on one switch, each with a link that is limited both ways."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

HEAD = "10.77.0.1"  # It is in the benchmark's own namespace.
MBIT = 100


class Host(NamedTuple):
    """A namespace. Its interface is eth0, and its port of the switch is `port`."""

    address: str
    port: str
    enter: tuple[str, ...]  # The words that run a command in it.


@contextmanager
def running(argv: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(argv, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Links:
    """The head and some hosts. Everything goes when `exits` is closed."""

    def __init__(self, count: int, exits: ExitStack) -> None:
        if os.environ.get("COBALTLIKE_BENCHMARK") != "inside":
            raise RuntimeError("this changes the network, so it runs only in scripts/benchmark")
        self._exits = exits
        switch, self._switch = self._namespace()
        _run(self._switch, "ip link add br0 up type bridge mcast_snooping 0")
        self._plug(Host(HEAD, "head", ()), switch)
        exits.callback(_run, (), "ip link delete eth0")
        self.hosts = []
        for number in range(count):
            host = Host(f"10.77.0.{number + 10}", f"port{number}", self._namespace()[1])
            self._plug(host, switch)
            self.hosts.append(host)

    def limit(self, host: Host, mbit: float) -> None:
        for enter, device in ((host.enter, "eth0"), (self._switch, host.port)):
            shape = f"tbf rate {mbit}mbit burst 128k latency 50ms"
            _run(enter, f"tc qdisc replace dev {device} root {shape}")

    def cut(self, host: Host) -> None:
        """Nobody is told, as when a node loses its power."""
        _run(self._switch, f"ip link set {host.port} down")

    def mend(self, host: Host) -> None:
        """Undo `limit` and `cut`."""
        self.limit(host, MBIT)
        _run(self._switch, f"ip link set {host.port} up")

    def sent_by_head(self) -> int:
        """In bytes, with the headers of the packets."""
        return int(json.loads(_run((), "tc -s -j qdisc show dev eth0"))[0]["bytes"])

    def _namespace(self) -> tuple[int, tuple[str, ...]]:
        argv = ["unshare", "--net", "sh", "-c", "echo; exec sleep 86400"]
        holder = self._exits.enter_context(running(argv, stdout=subprocess.PIPE))
        assert holder.stdout
        if not holder.stdout.readline():
            raise RuntimeError("cannot make a network namespace")
        return holder.pid, ("nsenter", f"--net=/proc/{holder.pid}/ns/net")

    def _plug(self, host: Host, switch: int) -> None:
        _run(host.enter, f"ip link add eth0 up type veth peer name {host.port} netns {switch}")
        _run(host.enter, f"ip address add {host.address}/24 broadcast + dev eth0")
        _run(host.enter, "ip link set lo up")
        _run(self._switch, f"ip link set {host.port} master br0 up")
        self.limit(host, MBIT)


def _run(enter: Sequence[str], command: str) -> str:
    return subprocess.check_output([*enter, *command.split()], text=True)
