"""`cobaltlike images` against a real store."""

import base64
import contextlib
import json
import os
import pty
import pwd
import random
import re
import resource
import signal
import subprocess
from functools import partial

import pytest
from support.conversions import BOOTABLE, member, tar_of
from support.lab import PROGRAMS, eventually
from support.tiny_images import MIB

from cobaltlike.cli.common.completing import complete
from cobaltlike.cli.main import run
from cobaltlike.cli.nodes import _image_adding
from cobaltlike.client._connection import Connection
from cobaltlike.imaging.upload import upload

ANN, BOB = "daemon", "nobody"


@pytest.fixture
def tarball(lab, request):
    (path := lab.work / f"{request.node.originalname}.tar").write_bytes(tar_of(*BOOTABLE))
    return path


@pytest.fixture
def large(tarball):
    tarball.write_bytes(tar_of(*BOOTABLE, member("noise", random.Random(1).randbytes(9 * MIB))))
    return tarball


@pytest.fixture
def store(lab, monkeypatch):
    monkeypatch.setenv("COBALTLIKE_SERVER", lab.env["COBALTLIKE_SERVER"])
    return Connection("image-store")


@pytest.fixture
def stand_in(lab, tmp_path):
    """An environment in which a program is this shell script."""

    def make(**scripts):
        for name, body in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "scratch").mkdir(exist_ok=True)
        return lab.env | {"PATH": f"{tmp_path}:{os.defpath}", "TMPDIR": str(tmp_path / "scratch")}

    return make


def images(lab, *words, **options):
    return lab.run("cobaltlike", "images", *words, **options)


def listed(lab):
    return {row["name"]: row for row in json.loads(images(lab, "--json").stdout)}


def images_as(name, capsys, *words):
    """The status and output. It runs in this process, as others may be unable to run our Python."""
    entry = pwd.getpwnam(name)
    os.setegid(entry.pw_gid)
    os.seteuid(entry.pw_uid)
    try:
        return run("images", "images", list(map(str, words))), capsys.readouterr().out
    finally:
        os.seteuid(0)
        os.setegid(0)


def test_versions_are_added_listed_and_removed(lab, tarball):
    done = images(lab, "add", "mine", tarball)
    assert done.stdout == "mine@1\n"
    assert done.stderr.count("\n") == done.stderr.count("it has no sshd") == 1
    tarball.write_bytes(tar_of(*BOOTABLE, member("sbin/sshd", b"x")))
    done = images(lab, "add", "mine", tarball)
    assert (done.stdout, done.stderr) == ("mine@2\n", "")
    rows = listed(lab)
    assert rows["default"].keys() < rows["mine@1"].keys()
    assert "digest" not in rows["default"]
    assert rows["mine@1"]["digest"] != rows["mine@2"]["digest"]
    assert "mine@2 - 0 - - never used" in " ".join(images(lab).stdout.split())
    assert images(lab, "rm", "mine@1").stdout == "removed mine@1\n"
    assert images(lab, "rm", "mine").stdout == "removed mine@2\n"
    assert "boot entries" in images(lab, "add", "default", tarball, check=False).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_an_image_is_private_until_it_is_shared(tarball, store, capsys, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/tmp")
    root, ann, bob = (partial(images_as, name, capsys) for name in ("root", ANN, BOB))
    assert root("add", "roots", tarball) == (0, "roots@1\n")  # This loads all that a call needs.
    assert ann("add", "anns", tarball) == (0, "anns@1\n")
    assert "anns@1" not in bob()[1]
    for words, whom in ((["--user", BOB], BOB), (["--group", "nogroup"], "group nogroup")):
        assert ann("share", "anns", *words) == (0, f"anns is shared with {whom}\n")
        assert re.search(f"anns@1 .* {ANN} .* {whom}", bob()[1])
        assert ann("share", "anns", *words, "--revoke") == (0, "anns is private\n")
        assert "anns@1" not in bob()[1]
    assert ann("share", "anns", "--all") == (0, "anns is shared with all\n")
    for words in (["add", "anns", tarball], ["rm", "anns"], ["share", "anns", "--all", "--revoke"]):
        assert bob(*words) == (1, "")
    assert "anns@1" in bob()[1]
    assert ann("rm", "anns") == (0, "removed anns@1\n")


def test_an_upload_resumes_and_outlives_the_store(lab, large, store, monkeypatch, capsys):
    offsets = []

    def watched(call, *details):
        def spy(method, *arguments):
            if method == "add_image_chunk":
                offsets.append(arguments[1] // MIB)
                if len(offsets) == 2:
                    raise KeyboardInterrupt
                if len(offsets) == 4:
                    os.kill(lab.pid("image-store"), signal.SIGKILL)
            return call(method, *arguments)

        return upload(spy, *details)

    monkeypatch.setattr(_image_adding, "upload", watched)
    assert [run("images", "images", ["add", "large", str(large)]) for _ in range(2)] == [130, 0]
    assert (offsets, capsys.readouterr().out) == ([0, 4, 4, 8], "large@1\n")


def test_rm_discards_an_unfinished_upload(lab, store):
    def begin():
        return store.call("begin_image_upload", "half", "0" * 64, 100, "tar", 100)

    store.call("add_image_chunk", begin()["upload"], 0, base64.b64encode(b"x").decode())
    assert images(lab, "rm", "half").stdout == "removed the unfinished uploads of half\n"
    assert begin()["received"] == 0


def test_entry_images_are_listed_without_the_store(lab, tmp_path):
    (tmp_path / "system.sock").symlink_to(lab.folder / "run/system.sock")
    done = images(lab, env=lab.env | {"COBALTLIKE_SERVER": str(tmp_path)})
    assert "experimental" in done.stdout
    assert "managed images are not listed: image-store is not running" in done.stderr


def test_a_terminal_shows_progress(lab, tarball):
    ours, theirs = pty.openpty()
    command = [PROGRAMS / "cobaltlike", "images", "add", "shown", tarball]
    env = lab.env | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
        assert process.stdout.read() == b"shown@1\n"
    os.close(ours)
    assert b"packing" in shown
    assert b"uploading" in shown


def test_a_refusal_and_full_scratch_space_leave_nothing(lab, large, stand_in):
    env = stand_in()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    done = images(lab, "add", "x", large, env=env, check=False, preexec_fn=limit)
    assert f"the scratch space in {env['TMPDIR']} ran out" in done.stderr
    os.truncate(large, MIB)
    done = images(lab, "add", "x", large, env=env, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{large}: it is cut short" in done.stderr
    assert os.listdir(env["TMPDIR"]) == []


APT = {"apt-get": "echo deb file:/mirror stable main", "apt-config": "true"}


def test_build_adds_what_mmdebstrap_makes(lab, tarball, stand_in, tmp_path):
    env = stand_in(**APT, mmdebstrap=f'{{ echo "$@"; cat; env; }} >{tmp_path}/got; cat {tarball}')
    words = ["build", "debian", "built", "--packages", "gcc,make", "less", "--output", "kept.tar"]
    assert images(lab, *words, env=env | {"SECRET": "1"}).stdout == "built@1\n"
    assert (lab.work / "kept.tar").read_bytes() == tarball.read_bytes()
    got = (tmp_path / "got").read_text()
    assert ",gcc,make,less " in got
    assert "deb file:/mirror stable main\n" in got
    assert "SECRET" not in got
    done = images(lab, *words, env=stand_in(mmdebstrap="exit 1"), check=False)
    assert (done.returncode, "mmdebstrap failed" in done.stderr) == (1, True)


def test_sigterm_ends_a_build_and_removes_its_private_files(lab, stand_in, tmp_path):
    env = stand_in(**APT, mmdebstrap=f"cat >/dev/null; touch {tmp_path}/began; exec sleep 600")
    command = [PROGRAMS / "cobaltlike", "images", "build", "debian", "x"]
    with subprocess.Popen(command, env=env) as process:
        eventually((tmp_path / "began").exists)
        (output,) = tmp_path.glob("scratch/*/root.tar")
        mode = output.parent.stat().st_mode & 0o777
        process.terminate()
    assert (mode, process.returncode, os.listdir(env["TMPDIR"])) == (0o700, 143, [])


@pytest.mark.parametrize(
    ("line", "words"),
    [("add a@1 file", "cannot be an image's name"), ("share mine", "say with whom")],
)
def test_bad_usage_is_explained(line, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("images", "images", line.split())
    assert words in capsys.readouterr().err


def test_the_actions_are_completed():
    assert complete("cobaltlike images ") == ["add", "build", "save", "share", "rm"]
    assert complete("cobaltlike images build ") == ["debian"]
    assert complete("cobaltlike images add mine ") is None
