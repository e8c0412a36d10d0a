"""The files that `cobaltlike keys add` reads."""

from types import SimpleNamespace

import pytest

from cobaltlike.cli.access import keys
from cobaltlike.cli.main import run
from cobaltlike.system.access.key_generation import new_run_keys

PAIR = new_run_keys()
KEY = " ".join([*PAIR.login_public.split()[:2], "zoë@laptop"])


@pytest.fixture
def add(tmp_path, monkeypatch, capsys):
    """Returns the lines that were sent to the daemon, and the complaint."""

    def add(data):
        sent = []
        daemon = SimpleNamespace(call=lambda method, lines: sent.extend(lines))
        monkeypatch.setattr(keys, "Connection", lambda name: daemon)
        (tmp_path / "k.pub").write_bytes(data)
        status = run("keys", "keys", ["add", str(tmp_path / "k.pub")])
        assert status == (0 if sent else 1)
        return sent, capsys.readouterr().err

    return add


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_windows_saves_it(add, encoding):
    assert add(f"# mine\r\n\r\n  {KEY} \r\n".encode(encoding)) == ([KEY], "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAIR.login, "line 1: this is a private key"),
        (f"{KEY}\n{KEY[:40]}", "line 2: this ssh-ed25519 key is damaged"),
        ("# none\n", "holds no key"),
    ],
    ids=["private", "cut", "empty"],
)
def test_nothing_of_a_bad_file_is_sent(add, text, message):
    sent, complaint = add(text.encode())
    assert not sent and message in complaint


@pytest.mark.limit("A file of public keys", "cli.access.keys.MAX_KEY_FILE")
def test_a_file_has_a_limit(add):
    full = KEY.encode().ljust(keys.MAX_KEY_FILE, b"\n")
    assert add(full) == ([KEY], "")
    assert "over the limit of 256 KiB" in add(full + b"\n")[1]
