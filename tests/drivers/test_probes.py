import socket

import pytest
from support.reactor import free_port

from cobaltlike.drivers.commands import CommandError, run
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.drivers.probe.ping import PingProbe
from cobaltlike.drivers.probe.tcp import TcpProbe
from cobaltlike.timing.waiting import sleep, together


def test_tcp_probe(runner):
    probe = TcpProbe(TcpProbe.Settings(port := free_port()), runner.reactor)
    assert runner.run(probe.answers("127.0.0.1")) is False
    with socket.create_server(("127.0.0.1", port)):
        assert runner.run(probe.answers("127.0.0.1")) is True
        assert runner.run(probe.answers("localhost")) is True


def test_ping_probe(runner, program):
    assert runner.run(
        PingProbe(PingProbe.Settings(program("ping")), runner.reactor).answers("127.0.0.1")
    )
    assert not runner.run(
        PingProbe(PingProbe.Settings("false"), runner.reactor).answers("127.0.0.1")
    )
    with pytest.raises(ProbeError, match="no-ping is not installed"):
        runner.run(PingProbe(PingProbe.Settings("no-ping"), runner.reactor).answers("127.0.0.1"))


def test_a_slow_ping_does_not_block_the_daemon(runner, tmp_path):
    ping, go = tmp_path / "ping", tmp_path / "go"
    ping.write_text(f"#!/bin/sh\nuntil [ -e {go} ]; do sleep 0.01; done\n")
    ping.chmod(0o755)

    async def meanwhile():
        await sleep(runner.reactor, 0)
        go.touch()

    probe = PingProbe(PingProbe.Settings(str(ping)), runner.reactor)
    assert runner.run(together([probe.answers("127.0.0.1"), meanwhile()]))[0] is True


def test_a_command_gets_its_arguments_as_they_are_and_is_killed_when_it_overruns(runner):
    assert runner.run(run(runner.reactor, ["echo", "$(id); *"], 30)).stdout == "$(id); *\n"
    with pytest.raises(CommandError, match="did not end within"):
        runner.run(run(runner.reactor, ["sleep", "100"], 0.05))
