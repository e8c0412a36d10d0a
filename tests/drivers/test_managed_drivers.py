"""Which probe and launcher a managed image has."""

import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.reactor import free_port

from cobaltlike.config.reader import parse
from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.launch import Place
from cobaltlike.system.drivers import Drivers


def drivers_with(pool, reactor):
    settings = parse(f"pools: {{default: {pool}}}", Path("/etc/a.yaml")).read(SystemSettings)
    return Drivers.from_settings(settings, reactor)


def node_with(image):
    return SimpleNamespace(pool="other", address="127.0.0.1", deploy=None, entry=None, image=image)


@pytest.mark.parametrize(
    ("pool", "on_head", "port"),
    [
        ("{}", False, 22),
        ("{launch: {driver: ssh, port: 2222}}", False, 2222),
        ("{launch: {driver: local, ssh: {port: 2223}}}", True, 2223),
        ("{launch: {driver: local}}", True, None),
    ],
)
def test_the_launch_setting_decides_for_a_managed_image(runner, pool, on_head, port):
    drivers = drivers_with(pool, runner.reactor)
    assert drivers.launcher(node_with("a@1")).runs_on_head(Place.ANY) is on_head
    assert drivers.launcher(node_with("a")).runs_on_head(Place.ANY) is ("ssh," not in pool)
    assert getattr(drivers.managed_probes.get("default"), "port", None) == port


def test_an_open_port_is_not_enough_for_a_managed_image(runner):
    port = free_port()
    pool = f"{{probe: {{port: {port}}}, launch: {{driver: ssh, port: {port}}}}}"
    drivers = drivers_with(pool, runner.reactor)
    drivers.managed_probes["default"]._timeout_s = 0.1
    with socket.create_server(("127.0.0.1", port)):
        assert runner.run(drivers.answers(node_with("a"))) is True
        assert runner.run(drivers.answers(node_with("a@1"))) is False
