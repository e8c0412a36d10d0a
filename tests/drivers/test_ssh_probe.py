import time
from pathlib import Path

import pytest
from support.reactor import free_port
from support.sshd import Sshd, needs_root

from cobaltlike.config.reader import SettingsError, parse
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.drivers.probe.ssh import SshProbe
from cobaltlike.drivers.registry import make_driver


@pytest.fixture
def node(tmp_path, program):
    node = Sshd(tmp_path, program)
    yield node
    node.stop()


@pytest.fixture
def answers(runner, node):
    def answers(image="", **settings):
        probe = SshProbe(SshProbe.Settings(**node.settings(**settings)), runner.reactor)
        return runner.run(probe.answers("127.0.0.1", image))

    return answers


@needs_root
def test_a_command_proves_which_image_runs(answers, node):
    (node.tmp / "image").write_text("new\n")
    assert answers()
    assert answers("new", command="grep -qxF {image} /tmp/image")
    assert not answers("old", command="grep -qxF {image} /tmp/image")


@needs_root
def test_a_node_that_is_down_refuses_us_or_hangs_does_not_answer(answers):
    assert not answers(port=free_port())
    assert not answers(login="nemo")
    assert not answers(command="sleep 1000", timeout_s=1)


@needs_root
def test_host_keys_count_only_when_a_file_names_them(answers, node, tmp_path):
    for key, accepted in [(node.host_key, True), (node.key.with_suffix(".pub"), False)]:
        (known := tmp_path / "known").write_text(f"[127.0.0.1]:{node.port} {key.read_text()}")
        assert answers(known_hosts_file=known) is accepted


@needs_root
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"program": "no-ssh"}, "no-ssh is not installed"),
        ({"options": ("Colour=red",)}, "Bad configuration option: colour"),
        ({"identity_file": Path("/no/key")}, "no such identity: /no/key"),
    ],
)
def test_our_own_mistakes_are_not_the_nodes(answers, settings, words):
    with pytest.raises(ProbeError, match=words):
        answers(**settings)


def test_a_key_may_be_in_each_users_home():
    section = parse("identity_file: ~/.ssh/rack", Path("/etc/a.yaml"))
    assert '-oIdentityFile="~/.ssh/rack"' in section.read(SshProbe.Settings).client()


@pytest.mark.parametrize(
    ("kind", "line", "words"),
    [
        ("probe", "options: [-v]", "is not an ssh option"),
        ("launch", "login: -x", "is not a user name"),
        ("launch", "scratch: /a b", "is not an absolute path"),
    ],
)
def test_bad_settings_are_named_with_their_line(kind, line, words):
    with pytest.raises(SettingsError, match=f"line 2: .*{words}"):
        make_driver(kind, parse(f"driver: ssh\n{line}", Path("a.yaml")), None)


@needs_root
def test_a_node_that_has_refused_the_login_is_left_alone_for_a_while(runner, node, monkeypatch):
    probe = SshProbe(SshProbe.Settings(**node.settings()), runner.reactor)
    (keys := node.run / "node/key.pub").rename(later := keys.with_name("later"))
    assert not runner.run(probe.answers("127.0.0.1"))
    later.rename(keys)
    assert not runner.run(probe.answers("127.0.0.1"))
    monkeypatch.setattr(runner.reactor, "monotonic", lambda: time.monotonic() + 6)
    assert runner.run(probe.answers("127.0.0.1"))
