"""A script runs from a copy of what was submitted: on the head, on a node and in a pilot."""

import json
import os
import pwd
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from support.lab import eventually
from support.sshd import needs_root

from cobaltlike.drivers.launch.local import LocalLauncher
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.providers.pilot import scripts
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.state import ProcessGroup

pytestmark = needs_root

USER = pwd.getpwnam("nobody")
NODE_UID = 61000  # Of the login `sh`.
BESIDE = '#!/bin/sh\ncd "$(dirname "$0")" && cat beside .dot ../above\n'
FOUND = "beside\n.dot\nabove\n"
WAIT = 'echo up; until [ -e "$1" ]; do sleep 0.02; done\n'
everywhere = pytest.mark.parametrize("site", ["head", "node", "pilot"], indirect=True)
any_folder = pytest.mark.parametrize("read_only", [0, 1, 3])


class Site:
    """The script is top/project/FOLDER/job, which the head and the node both see."""

    def __init__(self, top, forker, node, is_pilot):
        self.forker, self.node, self.is_pilot = forker, node, is_pilot
        self.top, self.uid = top, NODE_UID if node else USER.pw_uid
        self.folder = top / "project" / "a '$(b)' *"
        self.folder.mkdir(parents=True)
        self.script = self.folder / "job"
        self.script.write_text("#!/bin/sh\necho edited\n")
        for path in (self.folder / "beside", self.folder / ".dot", top / "project/above"):
            path.write_text(f"{path.name}\n")
        (top / "out").mkdir()
        (top / "out").chmod(0o777)
        self.forbid(0)

    def forbid(self, levels):
        """Make the script's folder read-only, and those above it up to so many in all."""
        for level, folder in enumerate([self.folder, self.folder.parent, self.top]):
            os.chown(folder, self.uid, -1)
            folder.chmod(0o555 if level < levels else 0o755)

    def start(self, text, *args, login="sh"):
        group = ProcessGroup(
            id=1,
            task="t",
            user="root" if self.node else USER.pw_name,
            location=("n1",),
            executable=str(self.script),
            script=text.encode(),
            args=tuple(map(str, args)),
            stdout=str(self.top / "out/stdout"),
            stderr=str(self.top / "out/stdout"),
            walltime_s=100,
            grace_s=100,
            events=(),
        )
        script, launcher = forker_tasks.script_of(group, 0), LocalLauncher(None, None)
        self.tag = script.tag
        if self.node:
            launcher = SshLauncher(
                SshLauncher.Settings(**self.node.launch_settings(login=login)), None
            )
        elif self.is_pilot:
            script = self._as_a_pilots_task(script)
        self.forker.ask(
            "start", vars(forker_tasks.task_of(group, launcher.wrap(script, "127.0.0.1")))
        )

    def output(self):
        return (path := self.top / "out/stdout").exists() and path.read_text()

    def result(self):
        """The output of a script that has ended and left nothing behind."""
        self.forker.result()
        assert self.litter() == []
        return self.output()

    def run(self, text, *args, **options):
        self.start(text, *args, **options)
        return self.result()

    def litter(self):
        pattern = f".cobaltlike-{self.tag}*"
        scratch = [*Path("/tmp").glob(pattern), *self.top.parent.glob(pattern)]
        return [*self.top.rglob(pattern), *scratch]

    def _as_a_pilots_task(self, script):
        out = self.top / "out"
        (out / "submitted").write_bytes(script.contents)
        (out / "task.sh").write_text(scripts.job(out, script.argv, {}, "/", 0o22, script.tag))
        for name in ("stdin", "signals"):
            (out / name).touch()
        (out / "stderr").symlink_to("stdout")
        quietly = ["sh", "-c", 'exec bash "$0" 2>/dev/null', str(out / "task.sh")]
        return script._replace(argv=quietly, contents=None, tag=None)


@pytest.fixture
def site(request, forker):
    top = Path(tempfile.mkdtemp(dir="/var/tmp"))  # Other users cannot enter pytest's folder.
    node = request.getfixturevalue("node") if request.param == "node" else None
    yield Site(top, forker, node, request.param == "pilot")
    shutil.rmtree(top)


@everywhere
@any_folder
def test_a_script_finds_the_files_beside_and_above_it(site, read_only):
    site.forbid(read_only)
    assert site.run(BESIDE) == FOUND
    assert (site.folder / "beside").exists()


@everywhere
@any_folder
def test_python_finds_its_modules_and_files_though_the_script_is_gone(site, read_only, program):
    (site.folder / "sibling.py").write_text("word = 'imported'")
    site.script.unlink()
    site.forbid(read_only)
    text = f"#!{program('/usr/bin/python3')} -B\nimport pathlib, sibling\n"
    text += "print(sibling.word, pathlib.Path(__file__).resolve().with_name('beside').read_text())"
    assert site.run(text) == "imported beside\n\n"


@everywhere
def test_what_a_script_writes_beside_itself_stays(site):
    assert site.run('echo kept >"$(dirname "$0")/result"') == ""
    assert (site.folder / "result").read_text() == "kept\n"


@everywhere
def test_a_write_beside_a_script_in_a_read_only_folder_is_refused_and_not_lost(site):
    site.forbid(1)
    output = site.run('cd "$(dirname "$0")"; echo kept >../result; echo lost >result')
    assert "Permission denied" in output
    assert (site.top / "project/result").read_text() == "kept\n"


@everywhere
@any_folder
def test_an_edit_does_not_reach_a_running_script(site, read_only):
    site.script.write_text(text := f"#!/bin/sh\n{WAIT}{'#' * 20000}\necho old\n")
    site.forbid(read_only)
    site.start(text, go := site.top / "go")
    eventually(site.output)
    site.script.write_text(text.replace("old", "new"))
    go.touch()
    assert site.result() == "up\nold\n"


@everywhere
@any_folder
def test_a_link_has_both_its_own_folder_and_its_targets(site, read_only):
    (link := site.top / "project/link").symlink_to(site.script)
    site.script = link
    site.forbid(read_only)
    text = 'cat "$(dirname "$0")/above" "$(dirname "$(readlink -f "$0")")/beside"'
    assert site.run(text) == "above\nbeside\n"


@everywhere
def test_a_link_that_is_changed_meanwhile_leaves_no_copy(site):
    (link := site.top / "project/link").symlink_to(site.script)
    site.script = link
    site.start(WAIT, go := site.top / "go")
    eventually(site.output)
    link.unlink()
    go.touch()
    assert site.result() == "up\n"


@everywhere
def test_a_script_whose_folder_is_gone_still_runs(site):
    shutil.rmtree(site.folder)
    assert site.run('#!/bin/sh\necho "${0##*/}" "$1"', "a b") == "job a b\n"


@everywhere
def test_a_copy_is_for_its_user_alone_and_its_name_does_not_grow(site):
    site.script = site.folder / ".cobaltlike-0123-job.sh"
    output = site.run('stat -c %a "$0"; echo "${0##*/}"')
    assert output == f"700\n.cobaltlike-{site.tag}-job.sh\n"


@pytest.mark.parametrize("site", ["node"], indirect=True)
@pytest.mark.parametrize("mode", [0o777, 0o555])
def test_busybox_is_enough(site, mode):
    (folder := site.node.tmp / "bin").mkdir()
    for path in (folder / "beside", folder / ".dot", folder.parent / "above"):
        path.write_text(f"{path.name}\n")
    (folder / "link").symlink_to("job")
    folder.chmod(mode)
    site.script = Path("/tmp/bin/link")
    assert site.run(BESIDE, login="busybox") == FOUND
    assert sorted(os.listdir(site.node.tmp)) == ["above", "bin"]
    assert sorted(os.listdir(folder)) == [".dot", "beside", "link"]


@pytest.mark.parametrize("site", ["node"], indirect=True)
def test_the_head_removes_what_a_dead_node_left_in_a_shared_folder(site):
    site.start(WAIT, "never")
    eventually(site.output)
    assert site.litter()
    site.node.stop()
    site.forker.ask("signal", "t", signal.SIGKILL, "")
    assert site.result().startswith("up\n")


@pytest.mark.parametrize("site", ["head"], indirect=True)
class TestOnTheHead:
    @any_folder
    def test_a_killed_script_leaves_no_copy(self, site, read_only):
        site.forbid(read_only)
        site.start(WAIT, "never")
        eventually(site.output)
        site.forker.ask("signal", "t", signal.SIGKILL, "")
        assert site.result() == "up\n"

    def test_nor_does_one_whose_shepherd_is_killed(self, site):
        site.start(f"echo $PPID; {WAIT}", "never")
        os.kill(site.forker.shepherd_of(int(eventually(site.output).split()[0])), signal.SIGKILL)
        assert site.forker.result()["status"] == 255
        eventually(lambda: not site.litter())

    def test_a_script_has_no_file_or_variable_of_the_copying(self, site):
        assert site.run('echo "$tag$path"; ls /proc/self/fd').split() == ["0", "1", "2", "3"]

    def test_a_missing_interpreter_is_told_under_the_scripts_own_name(self, site):
        site.run("#!/no/such\n")
        problem = "the interpreter on its #! line does not exist"
        assert site.forker.result()["reason"] == f"cannot run {site.script}: {problem}"

    def test_where_no_folder_allows_programs_the_reason_says_so(self, site):
        forbid = 'mount --bind /tmp /tmp && mount -o remount,bind,noexec /tmp && exec "$@"'
        site.forker.kill()
        site.forker.start(within=["unshare", "--mount", "sh", "-c", forbid, "sh"])
        site.script = Path("/no/such/job")
        assert site.run("echo ran") == ""
        assert "cannot copy /no/such/job: its folder, /tmp and" in site.forker.result()["reason"]


def test_a_leases_command_gets_the_job_in_private(forker):
    show = "print(open('/proc/self/cmdline').read().count('hunter' + '2'), open(3).read())"
    job = {"argv": ["/no/such/job", "hunter2"], "contents": "aWQK", "tag": "0123"}
    forker.run("", through=[sys.executable, "-c", show], **job)
    assert forker.result()["status"] == 0
    shown, _, given = forker.read("stdout").partition(" ")
    assert (shown, json.loads(given)) == ("0", job)
    assert "starting /no/such/job on a b" in forker.read("log")
