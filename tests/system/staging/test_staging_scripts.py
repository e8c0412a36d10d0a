"""The commands that stage files, run as the forker runs them, to a real sshd and to mocks."""

import io
import os
import pwd
import socket
import subprocess
import tarfile
import threading
import time
from pathlib import Path

import pytest
from support.lab import eventually
from support.sshd import Sshd, needs_root

from cobaltlike.drivers.launch import Login
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host import ssh_folder
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.process_groups import Cause
from cobaltlike.system.access.key_generation import new_run_keys
from cobaltlike.system.execution.host_source import Host
from cobaltlike.system.staging import scripts
from cobaltlike.system.staging.scripts import get_script, put_script, working_folder
from cobaltlike.system.state import ProcessGroup

NAMES = ["a b", "two\nlines", "-rf", "é☃", "$(touch x) `y` 'q' \"d\" \\n %s", ".dot", "..2"]
QUICK = ("KexAlgorithms=curve25519-sha256",)


class Run:
    """One run of a job. Its hosts are folders here, unless they are given a login."""

    def __init__(self, tmp_path):
        self.root = tmp_path
        self.cwd = tmp_path / "my [job]"
        self.scratch = tmp_path / "scratch"
        for name in (self.cwd, self.scratch, "home", "tmp"):
            (tmp_path / name).mkdir()
        self.logins = dict.fromkeys(["n1", "n2"], Login(None, str(self.scratch)))
        self.fields = {"task": "1-abc", "jobid": 1000, "user": pwd.getpwuid(os.getuid()).pw_name}
        self.fields["starttime"] = 1
        self.begin()

    def begin(self):
        """Files that exist now are older than the run, even by the kernel's coarse clock."""
        began = time.time() + 0.02
        eventually(lambda: time.time() > began + 0.02)
        self.fields["events"] = (Event(began, "building", ""),)

    def group(self, **fields):
        fields = {"location": tuple(self.logins), "cwd": str(self.cwd)} | self.fields | fields
        files = {"log": str(self.root / "log"), "stderr": str(self.root / "stderr")}
        return ProcessGroup(id=1, walltime_s=9, grace_s=9, executable="x", **files, **fields)

    def hosts(self):
        return [Host(name, "127.0.0.1", login) for name, login in self.logins.items()]

    def work(self, name):
        host = Host(name, "", self.logins[name])
        return Path(working_folder(self.group(), host))

    def leave(self, name, files):
        write(self.work(name), files)

    def mock(self, name, body):
        """The host gets an ssh that is this script. `node` stands for the real command."""
        program = self.root / f"ssh-{name}"
        node = 'for word do :; done; node() { sh -c "$word"; }'
        program.write_text(f"#!/bin/sh\ncd {self.root}\n{node}\n{body}\n")
        program.chmod(0o755)
        self.logins[name] = Login(SshSettings(program=str(program)), str(self.scratch))

    def put(self, *texts, **fields):
        return self.carry_out(put_script, put=texts, **fields)

    def get(self, *texts, **fields):
        return self.carry_out(get_script, get=texts, **fields)

    def carry_out(self, script_for, stop_when=None, **fields):
        """Its exit status, and what it has to say."""
        here = {name for name, login in self.logins.items() if login.ssh is None}
        script = script_for(self.group(**fields), self.hosts(), here)
        env = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp"), **script.env}
        if script.ssh:
            (keys := self.root / f"keys-{script.argv[-1]}").mkdir()
            ssh_folder.write(str(keys), script.ssh)
            env |= ssh_folder.variables(str(keys), env)
        (self.root / "relay").write_text(script.relay)
        command = ["sh", "-c", 'exec "$@" 5<&0 <relay 3>said', "sh", *script.argv]
        options = {"env": env, "cwd": self.root, "start_new_session": True, "umask": script.umask}
        with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as process:
            if stop_when:
                eventually(stop_when)
                process.stdin.write(b"15\n")
                process.stdin.flush()
            status = process.wait(120)
        assert not os.listdir(self.root / "tmp")
        return status, (self.root / "said").read_text()

    @property
    def log(self):
        return (self.root / "log").read_text()


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_inputs_mean_what_they_mean_to_the_client(run):
    write(run.cwd, {"a": "a", "d/e/f": "f", "1.dat": "1", "2.dat": "2", "x[1]": "x", ".h.dat": ""})
    write(run.root / "home", {"mine": "m"})
    (run.cwd / "d/link").symlink_to("../a")
    texts = ["a", "a > in/b", "a > in/", "d/", "*.dat > data", "1.dat > data/", "x[1]", "~/mine"]
    assert run.put(*texts, "d/e/.. > again", f"a > {run.root}/elsewhere/") == (0, "")
    wanted = {"a": "a", "in/b": "a", "in/a": "a", "d/e/f": "f", "d/link": "a", "x[1]": "x"}
    wanted |= {"data/1.dat": "1", "data/2.dat": "2", "mine": "m"}
    wanted |= {"again/e/f": "f", "again/link": "a"}
    assert read(run.work("n1")) == read(run.work("n2")) == wanted
    assert read(run.root / "elsewhere") == {"a": "a"}
    assert run.work("n1").parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("texts", "said", "logged"),
    [
        (["a", "secret"], "input 2 is missing", "secret"),
        (["secret*"], "input 1 is missing", "secret*"),
        (["a > secret", "d > secret"], "input 2 would replace another", "a second secret"),
        (["d"], "an input cannot be read", "d/secret"),
    ],
)
def test_a_bad_input_is_named_in_the_job_s_own_files_alone(run, texts, said, logged):
    write(run.cwd, {"a": "", "d/b": ""})
    (run.cwd / "d/secret").symlink_to("nowhere")
    assert run.put(*texts) == (1, f"system {said} (see the job's log)")
    assert logged in run.log and logged in (run.root / "stderr").read_text()
    assert run.get("a", starttime=None) == (0, "")
    assert not os.listdir(run.scratch)


@pytest.mark.parametrize("blocks", [2, 100])
def test_an_input_that_is_cut_short_replaces_nothing_and_can_be_sent_again(run, blocks):
    write(run.cwd, {"big": "x" * 100_000})
    write(run.root / "data", {"big": "older"})
    del run.logins["n2"]
    cut = f'{{ IFS= read -r line; printf "%s\\n" "$line"; head -c {512 * blocks}; }} | node'
    run.mock("n1", f"{cut}; exit 255")
    assert run.put(text := f"big > {run.root}/data/")[1].startswith("node lost n1 during the copy")
    assert os.listdir(run.root / "data") == ["big"] and read(run.root / "data") == {"big": "older"}
    run.mock("n1", "node")
    assert run.put(text) == (0, "")
    assert read(run.root / "data") == {"big": "x" * 100_000}


def test_outputs_come_from_every_host_and_none_replaces_another(run):
    write(run.cwd, {"all/own": "older", "all/kept": "kept"})
    run.begin()
    for name in run.logins:
        run.leave(name, {"out/own": name, "out/same": "s", f"out/d/{name}": "", "other": ""})
    assert run.get("out/* > all", "out/own > each/{host}", "out/d > ~") == (0, "")
    assert read(run.cwd) == {
        "all/own": "n1",
        "all/own.n2": "n2",
        "all/same": "s",
        "all/kept": "kept",
        "all/d/n1": "",
        "all/d/n2": "",
        "each/n1/own": "n1",
        "each/n2/own": "n2",
    }
    assert read(run.root / "home") == {"d/n1": "", "d/n2": ""}
    assert "all/own is taken, so the one from n2 gets the suffix .n2" in run.log
    assert not os.listdir(run.scratch) and not list(run.cwd.rglob(".*"))


def test_an_output_and_a_folder_of_its_name_both_stay(run):
    write(run.cwd, {"a/kept": "", "b": "kept"})
    run.begin()
    run.leave("n1", {"a": "file", "b/in": "folder"})
    assert run.get("*") == (0, "")
    assert read(run.cwd) == {"a/kept": "", "b": "kept", "a.n1": "file", "b.n1/in": "folder"}


def test_the_jobs_of_an_array_keep_each_other_s_outputs(run):
    write(run.cwd, {"out": "of an earlier array"})
    run.begin()
    submitted = run.fields["events"][0].time
    for jobid in (1000, 1001):
        run.begin()
        for name in run.logins:
            run.leave(name, {"out": f"{jobid} {name}"})
        assert run.get("out", jobid=jobid, array_submitted=submitted) == (0, "")
    assert read(run.cwd) == {
        "out": "1000 n1",
        "out.1000": "1000 n2",
        "out.1001": "1001 n1",
        "out.1001.n2": "1001 n2",
    }


@pytest.mark.parametrize("in_array", [False, True])
def test_a_run_that_is_cut_short_spoils_nothing_for_the_next(run, in_array):
    del run.logins["n2"]
    write(run.cwd, {"data": "given"})
    run.begin()
    array = {"array_submitted": run.fields["events"][0].time} if in_array else {}
    run.leave("n1", {"data": "half", "out/a": "half"})
    assert run.get("data", "out", cause=Cause.NODE, **array) == (0, "")
    aside = {"data.failed-1000": "half", "out.failed-1000/a": "half"}
    assert read(run.cwd) == {"data": "given", **aside} and "suffix .failed-1000" in run.log
    run.begin()
    run.leave("n1", {"data": "whole", "out/a": "whole"})
    assert run.get("data", "out", **array) == (0, "")
    assert read(run.cwd) == {"data": "whole", "out/a": "whole", **aside}


def test_a_pattern_that_matches_nothing_anywhere_is_reported(run):
    run.leave("n1", {})
    run.leave("n2", {"one": "1"})
    said = "system nothing matches output 1 (see the job's log)"
    assert run.get("secret/*.csv > made", "one") == (1, said)
    assert "secret/*.csv" in run.log and os.listdir(run.cwd) == ["one"]


def test_a_host_that_is_down_is_reported(run):
    run.leave("n1", {"a": ""})
    assert run.get("a", location=("n1", "n2", "n3")) == (1, "system n3 is not up")
    assert read(run.cwd) == {"a": ""}


def test_what_can_be_read_is_fetched_and_the_folder_stays(run):
    run.leave("n1", {"d/a": "a"})
    (run.work("n1") / "d/b").symlink_to("nowhere")
    assert run.get("d") == (1, "system n1 could not read all of output 1 (see the job's log)")
    assert read(run.cwd) == {"d/a": "a"} and run.work("n1").exists()


def test_an_output_that_is_cut_short_replaces_nothing_and_can_be_fetched_again(run):
    write(run.cwd, {"big": "older"})
    run.begin()
    run.leave("n1", {"big": "x" * 100_000})
    run.leave("n2", {"small": "s"})
    run.mock("n1", "node | head -c 50000; exit 255")
    assert run.get("*") == (1, "node lost n1 during the copy")
    assert read(run.cwd) == {"big": "older", "small": "s"}
    run.mock("n1", "echo Welcome; printf 'no newline'; node")
    assert run.get("big", "small", fetch_attempt=2) == (0, "")
    assert read(run.cwd) == {"big": "x" * 100_000, "small": "s"} and not os.listdir(run.scratch)


def test_a_host_that_hangs_does_not_cost_the_others_outputs(run):
    run.leave("n2", {"a": "a"})
    run.mock("n1", "echo '@cobaltlike archive'; exec sleep 600")

    def is_n2_done():
        return list(run.root.glob("tmp/*/finished.1")) and list(run.root.glob("tmp/*/incoming.0*"))

    assert run.carry_out(get_script, is_n2_done, get=("a",)) == (1, "")
    assert os.listdir(run.cwd) == ["a"] and "n1 had not sent all its outputs in time" in run.log


def member(name, kind=tarfile.REGTYPE, link="", mode=0o644):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode = kind, link, mode
    return info


@pytest.mark.parametrize(
    "members",
    [
        lambda outside: [member("../../../outside/x")],
        lambda outside: [member(f"{outside}/x")],
        lambda outside: [member("out/l", tarfile.SYMTYPE, outside), member("out/l/x")],
        lambda outside: [member("out/l", tarfile.SYMTYPE, "../../../../outside")],
        lambda outside: [member("out/h", tarfile.LNKTYPE, f"{outside}/mine"), member("out/h")],
        lambda outside: [member("out/pipe", tarfile.FIFOTYPE), member("out/s", mode=0o6755)],
        lambda outside: [member("out/own_link/x"), member("out/own_file_link")],
        lambda outside: [member(".profile")],
    ],
)
def test_what_a_host_sends_stays_within_the_target_and_the_pattern(run, members):
    write(outside := run.root / "outside", {"mine": "mine"})
    (run.cwd / "out").mkdir()
    (run.cwd / "out/own_link").symlink_to(outside)
    (run.cwd / "out/own_file_link").symlink_to(outside / "mine")
    run.begin()
    with tarfile.open(run.root / "sent.tar", "w") as archive:
        for info in members(str(outside)):
            archive.addfile(info, io.BytesIO())
    run.mock("n1", "echo '@cobaltlike archive'; cat sent.tar")
    run.get("out")
    assert read(outside) == {"mine": "mine"} and (outside / "mine").stat().st_nlink == 1
    assert os.listdir(run.cwd) == ["out"]
    for path in run.cwd.glob("out/[!o]*"):
        assert not path.is_symlink() and (path.is_dir() or path.is_file())
        assert not path.stat().st_mode & 0o6000


def test_outputs_whose_target_cannot_be_written_are_saved_in_the_home_folder(run):
    run.leave("n2", {"a": "a"})
    status, said = run.get("a > /dev/null/laptop/{host}", mode="interactive")
    spare = run.root / "home/cobaltlike-outputs/1000"
    assert status == 0 and said.endswith(f"so outputs are in {spare}")
    assert read(spare) == {"n2/a": "a"}


def test_there_is_nothing_to_do_after_an_allocation_s_release(run):
    write(run.root, {"absolute": ""})
    fields = {"mode": "interactive", "has_working_folder": True, "location": ("n1", "n2", "off")}
    assert run.get("a", f"{run.root}/absolute", **fields) == (0, "")
    assert not os.listdir(run.cwd) and not (run.root / "log").exists()


def test_a_session_whose_nodes_were_reimaged_gets_what_there_is_and_hears_of_the_rest(run):
    write(run.root, {"absolute": "a"})
    said = (
        "system nothing matches output 1 (see the job's log); the head node has saved its outputs"
    )
    assert run.get("a", f"{run.root}/absolute", mode="interactive") == (1, said)
    assert read(run.cwd) == {"absolute": "a"}


@pytest.mark.limit("Nodes that a job stages files on at once", "system.staging.scripts.MAX_AT_ONCE")
def test_hosts_are_worked_in_parallel_within_a_bound(run):
    most = scripts.MAX_AT_ONCE
    (run.root / "busy").mkdir()
    for number in range(most + 2):
        # Each waits until the bound has been reached, and counts those that are at work.
        run.mock(
            f"n{number}",
            f"touch busy/$$; [ $(ls busy | wc -l) -lt {most} ] || touch go\n"
            "until [ -e go ]; do sleep 0.2; done; ls busy | wc -l >>counts; node; rm busy/$$",
        )
    assert run.put() == (0, "")
    assert max(map(int, (run.root / "counts").read_text().split())) <= most
    assert len(os.listdir(run.scratch)) == most + 2


@pytest.mark.parametrize("allow_head", [True, False])
def test_a_user_s_ssh_settings_are_read_only_where_users_may_use_the_head(run, allow_head):
    run.mock("n1", 'echo "$SHELL $TAR_OPTIONS $*" >words; node')
    settings = SshLauncher.Settings(run.logins["n1"].ssh.program, allow_head=allow_head)
    run.logins["n1"] = SshLauncher(settings, None).login._replace(scratch=str(run.scratch))
    write(run.cwd, {"secret": ""})
    assert run.put("secret", env={"TAR_OPTIONS": "--x", "SHELL": "/bin/x"}) == (0, "")
    words = (run.root / "words").read_text()
    assert words.startswith("/bin/sh  -T") and "secret" not in words
    assert (" -F /" in words) != allow_head


@pytest.fixture
def node(request, tmp_path_factory, program):
    keys = new_run_keys()
    node = Sshd(tmp_path_factory.mktemp("node"), program, keys)
    yield node, keys
    node.stop()


@needs_root
@pytest.mark.parametrize(("login", "has_keys"), [("busybox", False), ("tcsh", True)])
def test_odd_names_go_there_and_back_over_ssh(run, node, login, has_keys):
    sshd, keys = node
    settings = SshSettings(**sshd.settings(login=login, options=QUICK))
    run.logins = {"n1": Login(settings, "/tmp")}
    run.fields |= {"keys": keys, "user": login} if has_keys else {}
    files = {name: name for name in NAMES} | {f"-d\nir/{name}": "" for name in NAMES}
    write(run.cwd, files)
    assert run.put(*NAMES, "-d*r") == (0, "")
    assert read(sshd.tmp / "cobaltlike-1-abc-n1/work") == files
    assert run.get("* > b a\nck", ".* > b a\nck", "two\nlines > -one") == (0, "")
    assert read(run.cwd / "b a\nck") == files and os.listdir(run.cwd / "-one") == ["two\nlines"]
    eventually(sshd.is_clean)


@needs_root
def test_a_host_that_does_not_answer_is_told_from_one_that_refuses(run, node):
    sshd, _ = node
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = SshSettings(**sshd.settings(port=closed.getsockname()[1]))
        run.logins["n1"] = Login(away, "/tmp")
        run.leave("n2", {"a": "a"})
        status, said = run.get("a")
    assert status == 1 and said.startswith("node cannot reach n1: ssh: connect to host")
    assert read(run.cwd) == {"a": "a"}
    run.logins["n1"] = Login(SshSettings(**sshd.settings(login="nologin", options=QUICK)), "/tmp")
    assert run.put()[1].startswith("system cannot log in to n1: This account is")


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("file", ["nologin", "denied"])
def test_inputs_wait_for_a_booting_node_and_a_refusal_by_pam_blames_none(
    run, tmp_path_factory, program, request, file
):
    sshd = Sshd(tmp_path_factory.mktemp("node"), program, pam=True)
    request.addfinalizer(sshd.stop)
    (sshd.run / file).write_text("System is booting up.\nsh\n")
    if file == "nologin":
        threading.Timer(5, (sshd.run / file).unlink).start()
    run.logins = {"n1": Login(SshSettings(**sshd.settings()), "/tmp")}
    write(run.cwd, {"a": "1"})
    status, said = run.put("a")
    assert (status, said[:26]) == (
        (0, "") if file == "nologin" else (1, "system cannot log in to n1")
    )
    assert bool(list(sshd.tmp.rglob("a"))) is (file == "nologin")


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("file", ["nologin", "denied"])
def test_outputs_wait_for_a_booting_node_and_a_refusal_by_pam_blames_none(
    run, tmp_path_factory, program, request, file
):
    sshd = Sshd(tmp_path_factory.mktemp("node"), program, pam=True)
    request.addfinalizer(sshd.stop)
    run.logins = {"n1": Login(SshSettings(**sshd.settings()), "/tmp")}
    write(run.cwd, {"a": "1"})
    assert run.put("a") == (0, "")
    (sshd.run / file).write_text("System is booting up.\nsh\n")
    if file == "nologin":
        threading.Timer(5, (sshd.run / file).unlink).start()
    status, said = run.get("a > back/")
    if file == "nologin":
        assert (status, said, read(run.cwd / "back")) == (0, "", {"a": "1"})
    else:
        assert status == 1 and said.startswith("system cannot log in to n1: Connection closed")
        assert "more)" not in said and list(sshd.tmp.rglob("a"))
