import json
import subprocess
from contextlib import ExitStack

import pytest
from support.reactor import Runner
from twisted.logger import formatEvent, globalLogPublisher

from cobaltlike.config.settings import parse_settings
from cobaltlike.drivers.power.manager import PowerManager


@pytest.fixture(scope="session")
def runner():
    runner = Runner()
    yield runner
    runner.close()


@pytest.fixture
def switchboard(runner, tmp_path):
    """A switchboard with the one controller `c`, from its settings."""

    def make(**settings):
        quick = {"stagger": 0, "poll_interval": 0.05, "attempts": 1, "confirm_timeout": 60}
        quick |= {"pause": 0, "settle_time": 0}
        text = f"system: {{power: {{c: {json.dumps(quick | settings, default=str)}}}}}"
        sections = parse_settings(text, tmp_path / "test.yaml").system.power
        return PowerManager.from_settings(sections, runner.reactor)

    return make


@pytest.fixture
def secret(tmp_path):
    """Makes a file that holds a password."""

    def make(password):
        (path := tmp_path / "password").write_text(f"{password}\n")
        return path

    return make


@pytest.fixture
def logged():
    lines = []

    def observe(event):
        lines.append(formatEvent(event))

    globalLogPublisher.addObserver(observe)
    yield lines
    globalLogPublisher.removeObserver(observe)


@pytest.fixture
def serve():
    """Starts servers that end with the test."""
    with ExitStack() as servers:

        def start(*command, **options):
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
            servers.enter_context(server)
            servers.callback(server.kill)
            return server

        yield start
