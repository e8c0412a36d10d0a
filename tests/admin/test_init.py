"""`cobaltlike init`, and what it makes."""

import stat
import subprocess
from datetime import timedelta

import pytest
from support.lab import PROGRAMS

from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import network as doctor
from cobaltlike.admin.network_setup import ALL, initialise
from cobaltlike.cli.main import run
from cobaltlike.component.auth.tls import Credentials
from cobaltlike.config import certificates
from cobaltlike.config.network import DAEMONS
from cobaltlike.config.settings import load_settings
from cobaltlike.faults import Fault


@pytest.fixture
def file(tmp_path):
    return tmp_path / "cobaltlike.yaml"


def init(file, hosts=(), port=None):
    return {path.name for path in initialise(file, dict(hosts), port)[1]}


def endpoints(file):
    return [tuple(load_settings(file).network.endpoint(name)) for name in DAEMONS]


def test_one_step_makes_all_that_each_daemon_needs_and_opens_only_loopback(file):
    done = subprocess.run([PROGRAMS / "cobaltlike", "init", file.parent], capture_output=True)
    assert b"export COBALTLIKE_SERVER=https://127.0.0.1:8256" in done.stdout, done.stderr
    assert endpoints(file) == [("127.0.0.1", "127.0.0.1", port) for port in range(8256, 8260)]
    settings = load_settings(file)
    assert (settings.run_dir, settings.account) == (file.parent / "run", None)
    assert len({Credentials(settings.network, name).token for name in DAEMONS}) == 4
    public = {p.name for p in settings.network.folder.iterdir() if p.stat().st_mode & stat.S_IROTH}
    assert public == {"ca.pem", "digests.txt"}
    assert init(file) == set()


def test_daemons_can_be_put_on_other_hosts(file):
    init(file, {ALL: "head.example.org", "system": "2001:db8::1"}, 9000)
    assert endpoints(file)[::3] == [
        ("head.example.org", "0.0.0.0", 9000),
        ("2001:db8::1", "2001:db8::1", 9003),
    ]
    assert init(file, {"system": "2001:db8::1"}) == set()
    with pytest.raises(Fault, match=r"has system at https://\[2001:db8::1\]:9003 already"):
        init(file, {"system": "other"})


@pytest.mark.parametrize(
    ("hosts", "port", "words"),
    [({"system": "boot"}, None, "cannot reach one on loopback"), ({}, 65534, "not a port")],
)
def test_a_layout_that_cannot_work_writes_nothing(file, hosts, port, words):
    with pytest.raises(Fault, match=words):
        init(file, hosts, port)
    assert not list(file.parent.iterdir())


@pytest.mark.parametrize("text", ["", "# mine\nadmins: [ann]", "\ufeffadmins: [ann]\r\n"])
def test_settings_that_exist_are_kept_with_their_mode(file, text):
    file.write_bytes(text.encode())
    file.chmod(0o640)
    init(file)
    assert file.read_text().startswith(text.strip("\ufeff\r\n"))
    assert load_settings(file).admins == ("ann",) * bool(text)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640


def test_only_what_no_longer_fits_is_made_anew(file, monkeypatch):
    init(file, {ALL: "head"})
    folder = file.parent / "network"
    file.write_text(file.read_text().replace("system: {port", "system: {host: boot, port"))
    (folder / "scheduler.token").unlink()
    (folder / "queue-manager.key").write_text("torn")
    assert init(file) == {"system.key", "scheduler.token", "digests.txt", "queue-manager.key"}
    monkeypatch.setattr(certificates, "RENEW_WITHIN", timedelta(days=5 * 365 + 1))
    assert init(file) == {f"{name}.key" for name in DAEMONS}


def test_a_host_that_has_only_a_copy_makes_no_second_authority(file):
    init(file)
    (file.parent / "network/ca-key.pem").unlink()
    with pytest.raises(Fault, match="run this where it first ran"):
        init(file)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("system.token", "other", "is not the token that"),
        ("system.key", "torn", "system.key is damaged"),
        ("ca.pem", "", "ca.pem is damaged"),
        ("digests.txt", "\nnonsense", "digests.txt line 2"),
    ],
)
def test_a_damaged_file_is_named_by_the_daemon_and_the_doctor(file, name, content, words):
    init(file)
    (file.parent / "network" / name).write_text(content)
    settings = load_settings(file)
    with pytest.raises(Fault, match=words):
        Credentials(settings.network, "system")
    assert any(words in found.problem for found in doctor.check(settings, Account.of(settings)))


def test_the_doctor_warns_of_an_open_secret_and_an_ending_certificate(file, monkeypatch):
    init(file)
    (file.parent / "network/system.token").chmod(0o644)
    monkeypatch.setattr(certificates, "RENEW_WITHIN", timedelta(days=5 * 365 + 1))
    settings = load_settings(file)
    problems = " ".join(found.problem for found in doctor.check(settings, Account.of(settings)))
    assert "every user can read" in problems
    assert problems.count("ends on") == 4


def test_a_lost_ca_pem_is_made_anew_so_that_the_users_copies_stay_good(file):
    init(file)
    folder = file.parent / "network"
    users_copy = (folder / "ca.pem").read_text()
    for name in ("ca.pem", "system.key"):
        (folder / name).unlink()
    assert init(file) == {"ca.pem", "system.key"}
    assert certificates.flaw((folder / "system.key").read_text(), users_copy, "127.0.0.1") is None


def test_a_damaged_key_of_the_authority_is_not_overwritten(file):
    init(file)
    (file.parent / "network/ca.pem").unlink()
    (file.parent / "network/ca-key.pem").write_text("torn")
    with pytest.raises(Fault, match=r"ca-key\.pem is damaged"):
        init(file)


@pytest.mark.parametrize("text", ["clt12", "password\n", "two words"])
def test_a_daemons_token_that_could_be_guessed_is_replaced(file, text):
    init(file)
    (file.parent / "network/system.token").write_text(text)
    assert init(file) == {"system.token", "digests.txt"}


def test_the_dashboard_is_restarted_where_it_has_its_token(file, monkeypatch, capsys):
    monkeypatch.setattr("cobaltlike.cli.admin.init.DEFAULT_FILE", file)
    monkeypatch.setattr("os.umask", lambda mask: mask)
    assert run("init", "init", ["--host", "head", "--host", "system=boot"]) == 0
    head, boot = (line for line in capsys.readouterr().out.splitlines() if "systemctl" in line)
    assert head.endswith("cobaltlike-scheduler cobaltlike-dashboard")
    assert boot.endswith("-system cobaltlike-forker cobaltlike-image-store cobaltlike-console")
