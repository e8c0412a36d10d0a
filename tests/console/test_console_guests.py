"""Consoles of real guests: node01's on its socket, and node02's through serial-over-LAN."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from support import tiny_images
from support.consoles import Terminal
from support.guest_lab import ANN, BOB, NODES, PATIENCE_S
from support.lab import PROGRAMS, eventually
from support.serial_over_lan import PASSWORD, bmc_options

from cobaltlike.lab.vm.parts import Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root

BMC_PORT, SERIAL_PORT = 9623, 9700  # In the lab's own network.
#: The cable from a guest's serial port to its BMC.
CABLE = """
import select, socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print(flush=True)
while True:
    with server.accept()[0] as bmc, socket.socket(socket.AF_UNIX) as guest:
        guest.connect(sys.argv[2])
        other = {bmc: guest, guest: bmc}
        while data := (ready := select.select(list(other), [], [])[0][0]).recv(4096):
            other[ready].sendall(data)
"""
SHELL = "while :; do setsid cttyhack sh </dev/console >/dev/console 2>&1; done &\nwhile :; do\n"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(6 * PATIENCE_S),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users"),
]


@pytest.fixture
def lab(guest_lab, program, tmp_path):
    (password := tmp_path / "password").write_text(PASSWORD)
    bmc = f"{{driver: ipmi, user: tester, password_file: {password}, timeout: 10}}"
    lab = guest_lab(None, f"--set=console.servers.bmc={bmc}")
    with ExitStack() as servers:

        def start(*command, **options):
            server = subprocess.Popen([*lab._as(None), *map(str, command)], **options)
            servers.enter_context(server)
            servers.callback(server.kill)
            return server

        port = lab.folder / "run/serial/node02.sock"
        start(
            sys.executable, "-c", CABLE, SERIAL_PORT, port, stdout=subprocess.PIPE
        ).stdout.readline()
        start(
            program("ipmi_sim"),
            *bmc_options(tmp_path, BMC_PORT, SERIAL_PORT),
            stdin=subprocess.DEVNULL,
        )
        wiring = {"attributes": {"console": f"bmc:127.0.0.1:{BMC_PORT}"}}
        lab.system.set_attributes([{"name": "node02"}], wiring)
        yield lab


def add_image(lab, user, name):
    root = lab.root / f"root-{name}"
    make_tiny_root(root, Parts(lab.folder / "vm/packages"), name)
    init = root / "sbin/init"
    init.write_text(init.read_text().replace("while :; do\n", SHELL))
    lab.add(user, name, tiny_images.source("tar", root, lab.work / name, 48 << 20))


def text(path):
    return path.read_text(errors="replace") if path.exists() else ""


def type_into(lab, user, node, word):
    argv = [*lab._as(user), PROGRAMS / "cobaltlike", "console", node]
    with Terminal(argv, lab.env, PATIENCE_S) as terminal:
        terminal.expect(f"attached to {node}")
        terminal.type(f"\recho {word}-$((6 * 7))-$(hostname)\r")
        terminal.expect(f"{word}-42-{node}")
        terminal.type("\x1d.")
        assert terminal.ends() == 0
        return terminal.shown.decode()


def test_a_user_reads_a_panic_and_types_into_a_good_boot_and_the_next_sees_neither(lab):
    add_image(lab, ANN, "hers")
    options = "-n", 2, "--attrs", "on_boot_failure=keep", "--kerneloptions", "root=/dev/nowhere"
    failed = lab.qsub(ANN, "hers", "true", *options)
    shown, logged = {}, {}

    def both_are_logged():
        log = text(lab.work / f"{failed}.cobaltlog")
        for node in NODES:
            if "Kernel panic" in text(lab.folder / f"log/{node}.log"):
                shown.setdefault(node, time.monotonic())
            if node in shown and f"{node} had a kernel panic; the last lines" in log:
                logged.setdefault(node, round(time.monotonic() - shown[node], 1))
        return len(logged) == len(NODES)

    eventually(both_are_logged, PATIENCE_S)
    history = lab.command(ANN, "cobaltlike", "history", failed)
    print(f"seconds from the panic to the job's log: {logged}", history, sep="\n")
    for report in (text(lab.work / f"{failed}.cobaltlog"), history):
        assert report.count("] Kernel panic - not syncing") >= len(NODES)  # Each boots twice.
        assert report.count("mount: ") >= len(NODES)  # The cause.
    lab.wait(failed, "running")
    lab.command(ANN, "qdel", failed)

    good = lab.qsub(ANN, "hers", "sleep 3000", "-n", 2)
    add_image(lab, BOB, "his")
    assert lab.wait(good, "running")["state"] == "running"
    for node in NODES:
        type_into(lab, ANN, node, "secret")
    following = lab.qsub(BOB, "his", "sleep 3000", "-n", 2)
    lab.command(ANN, "qdel", good)

    assert lab.wait(following, "running")["state"] == "running"
    seen = lab.command(BOB, "cobaltlike", "history", failed)
    for node in NODES:
        seen += type_into(lab, BOB, node, "next")
        seen += (
            his := lab.command(BOB, "cobaltlike", "console", "--log", "--job", following, node)
        )
        hers = lab.command(ANN, "cobaltlike", "console", "--log", "--job", good, node)
        assert ("lab: running his" in his, "secret-42" in hers, "next-42" in hers) == (
            True,
            True,
            False,
        )
    assert [word for word in ("not syncing", "secret", "running hers") if word in seen] == []
