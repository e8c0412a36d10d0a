"""Commands and copies: on this host, and over a real sshd with each kind of login."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.lab import eventually
from support.sshd import Sshd, needs_root

from cobaltlike.client import Fault, _staging
from cobaltlike.client._remote import fanout, mpi, transfer
from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.remote_dir import RemoteDir
from cobaltlike.drivers.ssh import SshSettings

ODD = "-a b'c\"d $(touch x) `y` %h !1 \\ é\n*"
LOGINS = [
    pytest.param(login, marks=[pytest.mark.real, needs_root, *marks])
    for login, marks in {
        "busybox": [],
        "tcsh": [pytest.mark.slow],
        "bash": [pytest.mark.slow],
    }.items()
]


@pytest.fixture(scope="module")
def sshd(tmp_path_factory, program):
    sshd = Sshd(tmp_path_factory.mktemp("node"), program)
    yield sshd
    sshd.stop()


def ssh_to(sshd, login):
    options = ("LogLevel=ERROR", "KexAlgorithms=curve25519-sha256")
    return tuple(SshSettings(**sshd.settings(login=login), options=options).client())


@pytest.fixture(params=["local", *LOGINS])
def place(request, tmp_path, monkeypatch):
    """Two hosts, which it must leave without a trace."""
    monkeypatch.chdir(tmp_path)
    (scratch := tmp_path.with_name(f"scratch-{os.urandom(4).hex()}")).mkdir()
    sshd = request.param != "local" and request.getfixturevalue("sshd")
    way = (ssh_to(sshd, request.param), "/tmp") if sshd else (None, str(scratch))
    with RemoteDir([Host(name, "127.0.0.1", *way) for name in ("a", "b")], {"JOB": "7"}) as place:
        yield place
    eventually(sshd.is_clean if sshd else lambda: not os.listdir(scratch))


def run(place, command, timeout_s=None, **env):
    results = place.run(place.hosts, command, env, timeout_s)
    return [(result.status, result.stdout, result.stderr) for result in results]


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_each_host_has_its_own_status_and_output(place):
    line = 'printf "$COBALTLIKE_HOST $JOB\\r\\n\\377"; cat "$COBALT_NODEFILE" >&2; cat'
    line += '; [ "$COBALTLIKE_HOST" = a ] || kill -9 $$; exit 3'
    assert run(place, line) == [(3, "a 7\r\n\ufffd", "a\nb\n"), (137, "b 7\r\n\ufffd", "a\nb\n")]


def test_a_time_out_that_has_passed_already_is_still_one(tmp_path):
    with RemoteDir([Host("a", "a", None, str(tmp_path))], {}) as place:
        assert run(place, "sleep 30", timeout_s=-1) == [(None, "", "")]


def test_words_and_variables_stay_text(place):
    command = ["sh", "-c", 'printf "%s|" "$0" "$V"; ls', ODD]
    assert run(place, command, V=ODD) == [(0, f"{ODD}|{ODD}|", "")] * 2


def test_files_come_back_as_they_went(place):
    Path("in/empty").mkdir(parents=True)
    Path("in", ODD).write_bytes(content := os.urandom(300_000))
    Path("in/link").symlink_to(ODD)
    Path("in/program").write_text("#!/bin/sh\necho ran\n")
    Path("in/program").chmod(0o755)
    place.put(place.hosts, *_staging.inputs("in", "deep/er/renamed"))
    found = _staging.fetch(place, place.hosts, "deep/er/ren*", "back")
    assert tree("back") == {f"renamed/{name}": data for name, data in tree("in").items()}
    assert tree("back")["renamed/link"] == content and os.listdir("back") == ["renamed"]
    assert subprocess.check_output("back/renamed/program") == b"ran\n"
    assert found["a"] == found["b"] and Path("back/renamed/empty").is_dir()


def test_no_host_s_file_replaces_another_s(place):
    run(place, 'mkdir out; cd out; echo $COBALTLIKE_HOST | tee "x y.csv" .z >$COBALTLIKE_HOST.csv')
    _staging.fetch(place, place.hosts, "out/*.csv", "all")
    assert tree("all") == {"a.csv": b"a\n", "b.csv": b"b\n", "x y.csv": b"a\n", "x y.csv.b": b"b\n"}
    _staging.fetch(place, place.hosts, "out/.*", "each/{host}")
    assert tree("each") == {"a/.z": b"a\n", "b/.z": b"b\n"}


def test_a_host_whose_copy_fails_delivers_nothing(place):
    run(place, "mkdir d; echo >d/$COBALTLIKE_HOST; [ $COBALTLIKE_HOST = a ] || ln -s gone d/z")
    with pytest.raises(Fault, match=r"the copy failed on b: tar: .*d/z"):
        _staging.fetch(place, place.hosts, "d", "got")
    assert tree("got") == {"d/a": b"\n"}
    with pytest.raises(Fault, match="nothing matches"):
        _staging.fetch(place, place.hosts, "no/$(touch d/q); *", "got")


def test_a_command_s_processes_end_with_it_and_at_its_time_out(place):
    assert run(place, "sleep 600 & echo $! >one")[0][0] == 0

    def is_in(chunk):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        place.run(place.hosts[:1], "sleep 600 & echo $! >two; echo in; wait", {}, sink=is_in)
    assert run(place, "sleep 600", 0.2) == [(None, "", "")] * 2
    alive = "for pid in $(cat one two); do grep -s '^State:.[^Z]' /proc/$pid/status; done"
    eventually(lambda: place.run(place.hosts[:1], alive, {})[0].stdout == "")


@pytest.mark.real
@needs_root
def test_a_refused_login_is_that_host_s_result(sshd):
    hosts = [Host(name, "127.0.0.1", ssh_to(sshd, name)) for name in ("sh", "stranger", "nologin")]
    with RemoteDir(hosts, {}) as place:
        good, bad, closed = place.run(hosts, "true", {})
        assert (good.status, bad.status) == (0, 255) and "Permission denied" in bad.stderr
        assert closed.status == 255 and "not available" in closed.stderr
        with pytest.raises(Fault, match=r"the copy failed on stranger: .*Permission denied"):
            place.put(hosts, {"x": Path(__file__)})


def test_more_hosts_than_the_fanout_and_more_output_than_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(fanout, "MAX_KEPT_BYTES", 100)
    monkeypatch.setattr(fanout.Fanout.__init__, "__defaults__", (2,))
    hosts = [Host(f"n{n}", "", None, str(tmp_path)) for n in range(5)]
    results = RemoteDir(hosts, {}).run(hosts, "printf %0999d%s 0 $COBALTLIKE_HOST", {})
    assert [result.stdout for result in results] == [host.name.rjust(100, "0") for host in hosts]


@pytest.mark.parametrize(("out", "err"), [(100, 100), (101, 100), (100, 101)])
def test_a_result_says_which_stream_was_cut(place, monkeypatch, out, err):
    monkeypatch.setattr(fanout, "MAX_KEPT_BYTES", 100)
    result, _ = place.run(place.hosts, f"printf %0{out}d 0; printf %0{err}d 0 >&2", {})
    assert (result.stdout_truncated, result.stderr_truncated) == (out > 100, err > 100)
    assert result.truncated == (out + err > 200)


def test_a_long_login_message_is_no_cut_in_the_output(monkeypatch):
    monkeypatch.setattr(fanout, "MAX_KEPT_BYTES", 100)
    call = fanout.HostCall(Host("a", "", None), b"")
    for chunk in (b"x" * 200, fanout.BEGIN + b"said"):
        call.receive("stdout", chunk)
    assert (call.stdout.text, call.stdout.is_truncated) == ("said", False)


def test_a_failure_in_the_middle_of_several_lines_is_seen_on_any_host(place):
    assert run(place, "echo a\n(exit 3) | cat\necho b") == [(3, "a\n", "")] * 2


def test_a_rank_s_status_is_found_wherever_the_stream_is_cut():
    stream = b"a\x1eb\x1eKEY004c\x1eKEY137\x1eKE"
    for size in range(1, len(stream) + 1):
        text, statuses = bytearray(), []
        status_filter = mpi._StatusFilter(b"\x1eKEY", text.extend, statuses.append)
        for start in range(0, len(stream), size):
            status_filter.add(stream[start : start + size])
        status_filter.flush()
        assert (text, statuses) == (b"a\x1ebc\x1eKE", [4, 137])


def test_a_folder_that_is_a_link_is_not_used(tmp_path):
    (tmp_path / "cobaltlike-key-a").symlink_to(tmp_path)
    hosts = [Host("a", "", None, str(tmp_path))]
    (result,) = RemoteDir(hosts, {}, "key").run(hosts, "true", {})
    assert (result.status, "cannot make the folder" in result.stderr) == (255, True)


def test_an_archive_makes_only_files_within_its_folder(tmp_path):
    def unpack(**fields):
        member = tarfile.TarInfo()
        for name, value in fields.items():
            setattr(member, name, value)
        with tarfile.open(tmp_path / "x.tar", "w") as archive:
            archive.addfile(member, io.BytesIO())
        return transfer.unpack(tmp_path / "x.tar", tmp_path / "in")

    assert unpack(name="link", type=tarfile.SYMTYPE, linkname=str(tmp_path)) == []
    for name in ("../out", str(tmp_path / "out")):
        with pytest.raises(Fault, match="outside its folder"):
            unpack(name=name)
    assert os.listdir(tmp_path) == ["x.tar"]


@pytest.mark.parametrize(
    ("source", "target", "names", "folder"),
    [
        ("a/x", ".", ["x"], "."),
        ("a/x", "y", ["y"], "."),
        ("a/x", "d/", ["x"], "d/"),
        ("a/", "/d/e", ["e"], "/d"),
        ("a/*", "d", ["x", "y"], "d"),
        ("a/x", "~", ["x"], "~"),
    ],
)
def test_what_a_target_means(tmp_path, monkeypatch, source, target, names, folder):
    monkeypatch.chdir(tmp_path)
    os.mkdir("a")
    for name in "xy":
        Path("a", name).touch()
    files, where = _staging.inputs(source, target)
    assert (list(files), where) == (names, folder)
