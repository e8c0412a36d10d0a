"""`cobaltlike setup`, and the files that it writes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from support.lab import PROGRAMS

from cobaltlike.admin import install
from cobaltlike.admin.install import SHIPPED, InstallOutcome
from cobaltlike.config.network import DAEMONS
from cobaltlike.config.settings import Pool, Settings, SystemSettings, load_settings
from cobaltlike.faults import Fault

UNPRIVILEGED = [
    f"cobaltlike-{name}.service" for name in (*DAEMONS, "dashboard", "image-store", "console")
]
SETTINGS = "etc/cobaltlike/cobaltlike.yaml"
UNIT = "etc/systemd/system/cobaltlike-system.service"


def cobaltlike(*arguments):
    return subprocess.run([PROGRAMS / "cobaltlike", *arguments], capture_output=True, text=True)


def results(root, program="/usr/bin/cobaltlike"):
    return {str(path.relative_to(root)): how for path, how in install.install(root, Path(program))}


@pytest.fixture
def root(tmp_path):
    done = cobaltlike("setup", "--root", tmp_path)
    assert "systemctl enable --now cobaltlike.target" in done.stdout, done.stderr
    return tmp_path


def verify(program, root):
    units = sorted((root / "etc/systemd/system").iterdir())
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", *units]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, [line for line in done.stderr.splitlines() if "cobaltlike" in line]


def test_the_units_run_this_program_and_pass_systemds_check(program, root):
    assert f"ExecStart={PROGRAMS.resolve()}/cobaltlike serve system\n" in (root / UNIT).read_text()
    assert verify(program, root) == (0, [])


def test_the_files_that_nothing_reads_are_called_examples(root):
    lines = cobaltlike("setup", "--root", root).stdout.splitlines()
    examples = {line.partition(": ")[0] for line in lines if "an example" in line}
    assert examples == set(map(str, root.glob("etc/cobaltlike/providers/*.yaml"))) != set()


def test_that_check_notices_a_misspelt_key(program, root):
    (root / UNIT).write_text((root / UNIT).read_text().replace("ProtectHome", "ProtectHoem"))
    assert verify(program, root)[0] == 1


def test_a_program_with_a_space_and_a_percent_sign_in_its_path_is_found(program, tmp_path):
    (odd := tmp_path / "my 100%n").symlink_to(PROGRAMS)
    results(tmp_path, odd / "cobaltlike")
    assert verify(program, tmp_path) == (0, [])


@pytest.mark.parametrize("path", ["bin/cobaltlike", "/a\nUser=root", '/a"b', "/$HOME/cobaltlike"])
def test_a_program_that_a_unit_cannot_name_is_refused(tmp_path, path):
    with pytest.raises(Fault, match="systemd cannot run"):
        results(tmp_path, path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("unit", UNPRIVILEGED)
def test_an_unprivileged_unit_scores_under_three(program, unit):
    command = [program("systemd-analyze"), "security", "--offline=true", "--threshold=29"]
    done = subprocess.run([*command, SHIPPED / "systemd/system" / unit], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_an_upgrade_replaces_what_was_not_edited_and_keeps_what_was(tmp_path):
    assert set(results(tmp_path).values()) == {InstallOutcome.WRITTEN}
    assert set(results(tmp_path).values()) == {InstallOutcome.UNCHANGED}
    for name in (SETTINGS, UNIT):
        (tmp_path / name).write_text("# mine\n")
    moved = results(tmp_path, "/elsewhere/cobaltlike")
    assert (moved[SETTINGS], moved[UNIT]) == (InstallOutcome.KEPT, InstallOutcome.BESIDE)
    assert moved[UNIT.replace("-system.", "-forker.")] == InstallOutcome.UPDATED
    assert {(tmp_path / name).read_text() for name in (SETTINGS, UNIT)} == {"# mine\n"}
    assert "ExecStart=/elsewhere/" in (tmp_path / f"{UNIT}.new").read_text()


def test_a_file_from_before_and_a_masked_unit_are_kept(tmp_path):
    for name in (SETTINGS, UNIT):
        (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / SETTINGS).write_text("# mine\n")
    (tmp_path / UNIT).symlink_to("/dev/null")
    found = results(tmp_path)
    assert (found[SETTINGS], found[UNIT]) == (InstallOutcome.BESIDE, InstallOutcome.BESIDE)
    assert (tmp_path / UNIT).is_symlink()


@pytest.fixture
def shipped(tmp_path):
    results(tmp_path)
    return tmp_path / SETTINGS


def switched_on(text):
    return re.sub(r"(?m)^( *)#(?= *[\w-]+:(?: |$))(?! \w)", r"\1", text)


def test_the_shipped_settings_are_good_for_every_daemon_with_their_examples_too(shipped):
    file = shipped
    assert load_settings(file).account == "cobaltlike"
    file.write_text(text := switched_on(file.read_text()))
    assert not re.search(r"(?m)^ *#(\S|  )", text), "an example is still switched off"
    for name in re.findall(r": credential:(\S+)", text):
        (file.parent / "secrets" / name).write_text("a long enough secret\n")
    build = "from cobaltlike.component.reactor import install_reactor as r\n"
    build += "from cobaltlike.config.settings import Path, load_settings as s\n"
    build += "from cobaltlike.system.drivers import Drivers\n"
    build += f"Drivers.from_settings(s(Path({str(file)!r})).system, r())"
    subprocess.run([sys.executable, "-c", build], check=True)


def test_the_shipped_settings_show_the_true_defaults(shipped):
    (file := shipped).write_text(switched_on(file.read_text()))
    shown = load_settings(file)
    for record, default, examples in (
        (shown, Settings(), {"account", "admins", "system", "scheduler", "console"}),
        (shown.console, Settings().console, {"servers", "from_power", "default"}),
        (shown.scheduler, Settings().scheduler, {"protected_jobs"}),
        (shown.system, SystemSettings(), {"boot", "power", "pools", "hooks", "networks"}),
        (
            shown.system.pool("default"),
            Pool(),
            {"probe", "launch", "prologue", "epilogue", "disk", "keep_disks"},
        ),
    ):
        differing = {
            name for name, value in msgspec.structs.asdict(record).items()
            if value != getattr(default, name)
        }  # fmt: skip
        assert differing == examples


def test_every_setting_is_in_the_shipped_file_or_the_manual(shipped, pytestconfig):
    root = pytestconfig.rootpath
    pages = [
        root / f"docs/{name}.rst" for name in ("settings", "boot", "power", "switches", "network")
    ]
    manual = " ".join(re.findall(r"``(.+?)``", "".join(page.read_text() for page in pages)))
    shown = {*re.findall(r"(\w+):", shipped.read_text()), *re.findall(r"\w+", manual)}
    promised = (root / "tests/formats/api.txt").read_text()
    keys = re.findall(
        r"(?m)^setting (?:of cobaltlike.(?!provider)\w+ \w+: )?(?!of )(\S+)", promised
    )
    assert len(keys) > 200
    assert {key for key in keys if key.rpartition(".")[2] not in shown} == set()


def test_only_the_system_daemon_needs_the_secrets(shipped):
    (file := shipped).write_text(switched_on(file.read_text()).replace("account:", "#"))
    shutil.rmtree(file.parent / "secrets")
    for name in ("forker", "queue-manager", "scheduler"):
        assert cobaltlike("serve", name, "--check", "--config", file).returncode == 0
    done = cobaltlike("serve", "system", "--check", "--config", file)
    assert done.returncode == 1
    assert f"must be in {file.parent}/secrets" in done.stderr
