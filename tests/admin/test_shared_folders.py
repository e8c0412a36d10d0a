"""The forker, as root, in folders that the daemons' account can write to."""

import os
import pwd
import subprocess

import pytest
from support.lab import PROGRAMS, eventually

from cobaltlike.host.sockets import listener_pid

ACCOUNT = pwd.getpwnam("daemon")


@pytest.fixture
def site(open_folder):
    (open_folder / "settings").write_text("run_dir: run\nstate_dir: var/state\naccount: daemon\n")
    (open_folder / "settings").chmod(0o644)
    (open_folder / "var").mkdir(0o755)
    for folder in (open_folder / "run", open_folder / "var/state"):
        folder.mkdir()
        os.chown(folder, 0, ACCOUNT.pw_gid)
        folder.chmod(0o1775)
    (open_folder / "precious").write_text("root's")
    return open_folder


def complaint(site):
    """Why the forker does not start, or None if it does."""
    command = [PROGRAMS / "cobaltlike", "serve", "forker", "--config", site / "settings"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as forker:
        eventually(lambda: forker.poll() is not None or listener_pid(site / "run", "forker"))
        forker.kill()
        return forker.stderr.read() or None


def give(path):
    os.chown(path, ACCOUNT.pw_uid, -1, follow_symlinks=False)


def test_it_starts_in_sticky_folders_of_roots(site):
    assert complaint(site) is None


@pytest.mark.parametrize("name", ["run", "var/state", "var", "settings"])
def test_it_refuses_what_belongs_to_the_account(site, name):
    give(site / name)
    assert f"{site / name} belongs to uid {ACCOUNT.pw_uid}" in complaint(site)


@pytest.mark.parametrize("name", ["run", "var/state", "var", "settings"])
def test_it_refuses_what_a_group_could_replace(site, name):
    (site / name).chmod(0o775)
    assert f"others may write to {site / name}" in complaint(site)


def test_it_refuses_a_spool_that_the_account_made_first(site):
    (spool := site / "var/state/spool").mkdir()
    give(spool)
    assert f"{spool} belongs to uid" in complaint(site)


def test_it_refuses_a_spool_that_is_the_accounts_link_to_a_folder_of_roots(site):
    (site / "roots").mkdir(0o755)
    (spool := site / "var/state/spool").symlink_to(site / "roots")
    give(spool)
    assert str(spool) in complaint(site)


def test_it_follows_roots_own_link_but_checks_where_that_leads(site):
    (site / "var").rename(site / "disk")
    (site / "var").symlink_to("disk")
    assert complaint(site) is None
    give(site / "disk")
    assert f"{site / 'disk'} belongs to uid" in complaint(site)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("name", ["run/forker.pid", "var/state/forker.lock"])
def test_it_writes_through_no_link(site, name, link):
    link(site / "precious", site / name)
    assert name in complaint(site)
    assert (site / "precious").read_text() == "root's"


def test_it_refuses_a_pid_file_that_the_account_could_rewrite(site):
    (site / "run/forker.pid").touch()
    give(site / "run/forker.pid")
    assert "forker.pid belongs to uid" in complaint(site)
