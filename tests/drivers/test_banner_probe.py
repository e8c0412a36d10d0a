import socket
from contextlib import suppress
from threading import Thread

import pytest
from support.reactor import free_port
from support.sshd import Sshd, needs_root

from cobaltlike.drivers.probe.banner import BannerProbe


@needs_root
@pytest.mark.parametrize("server", ["sshd", "dropbear"])
def test_a_real_server_counts_while_it_runs(runner, tmp_path, program, server):
    node = Sshd(tmp_path, program, server=server)
    probe = BannerProbe(node.port, runner.reactor, 60)
    try:
        assert runner.run(probe.answers("127.0.0.1")) is True
    finally:
        node.stop()
    assert runner.run(probe.answers("127.0.0.1")) is False


@pytest.mark.parametrize(
    ("greeting", "is_up"),
    [
        (b"Welcome\r\nSSH-2.0-x\r\n", True),
        (b"", False),
        (b"220 not SSH-2.0-x\r\n", False),
        (b"\n" * 9000 + b"SSH-2.0-x\r\n", False),
    ],
    ids=["after a notice", "hangs up", "another service", "too late"],
)
def test_only_a_banner_counts(runner, greeting, is_up):
    def greet():
        with server.accept()[0] as caller, suppress(OSError):
            caller.sendall(greeting)

    with socket.create_server(("127.0.0.1", port := free_port())) as server:
        (thread := Thread(target=greet)).start()
        assert runner.run(BannerProbe(port, runner.reactor, 60).answers("127.0.0.1")) is is_up
        thread.join()
