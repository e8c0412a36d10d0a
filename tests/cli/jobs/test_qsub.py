import os
import subprocess
import sys
from base64 import b64decode

import pytest

from cobaltlike.cli import main
from cobaltlike.cli.jobs import qsub
from cobaltlike.parsing.fields import MAX_SCRIPT


@pytest.fixture
def submit(tmp_path, monkeypatch, capsys):
    """Runs qsub on a script, and returns the spec that it sent."""
    sent = []

    def call(self, method, specs):
        if method == "validate_job":
            return {"runs_on_head": specs["queue"] != "on-nodes"}
        sent.extend(specs)
        files = {"outputpath": os.devnull, "errorpath": os.devnull, "preemptable": False}
        return [{"jobid": 1000, "warning": None, "array_size": None, "command": None} | files]

    monkeypatch.setattr(qsub.Connection, "call", call)
    monkeypatch.delenv("COBALTLIKE_SERVER", raising=False)
    monkeypatch.chdir(tmp_path)

    def submit(text, *arguments, mode=0o755):
        (tmp_path / "job.sh").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "job.sh").chmod(mode)
        status = main.run("qsub", "qsub", list(arguments or ["job.sh"]))
        printed = capsys.readouterr()
        assert (status, printed.out.replace("[]", "")) == ((0, "1000\n") if sent else (1, ""))
        return (sent.pop() if sent else {}) | {"stderr": printed.err}

    return submit


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("#COBALT -n 2 -t 30 -q short  ", {"nodes": 2, "walltime": 30, "queue": "short"}),
        ("#COBALT -n2 -t00:60:00 # two nodes, it's enough", {"nodes": 2, "walltime": 60}),
        ("\n# about\n\n#COBALT\t--nodecount=3", {"nodes": 3}),
        ("# COBALT -n 9\n##COBALT -n 9\n#COBALTX -n 9", {"nodes": 1}),
        ("#COBALT --time=''", {"walltime": None}),
        ("#COBALT -t 1:02:03:30", {"walltime": 1563.5}),
        ("#COBALT --jobname 'a b' -A run#2", {"name": "a b", "project": "run#2"}),
        ("#COBALT --attrs a=1,2:gpu --attrs=b=x", {"attrs": {"a": "1,2", "gpu": "true", "b": "x"}}),
        (
            "#COBALT --env P=/a:/b:Q=1\n#COBALT --env 'R=x\\:y=z'",
            {"envs": {"P": "/a:/b", "Q": "1", "R": "x:y=z"}},
        ),
        (
            "#COBALT -O 'r-$jobid' -e /dev/null",
            {"outputpath": "r-$jobid.output", "errorpath": "/dev/null"},
        ),
        ("#COBALT -n 2\nexit\n\0\0", {"nodes": 2}),
        ("#COBALT -t 90", {"walltime": 90}),
        ("#COBALT -t 01:30", {"walltime": 90}),
        ("#COBALT -t 01:30:30", {"walltime": 90.5}),
        ("#COBALT -qshort -Aproj -u027 \t \n#COBALT   ", {"queue": "short", "umask": 0o27}),
        ("  #COBALT -n 2\n   \n  # a remark\n#COBALT -n 3", {"nodes": 3}),
        ("#COBALT -n 2\r\n\r\n#COBALT -q short\r", {"nodes": 2, "queue": "short"}),
        ('#COBALT --attrs no_gpu:rack="r 1"', {"attrs": {"gpu": "false", "rack": "r 1"}}),
        ('#COBALT --jobname="a b" --env A="x y" --env B=', {"envs": {"A": "x y", "B": ""}}),
        ("#COBALT --env A=1 --env A=2", {"envs": {"A": "2"}}),
        ("#COBALT --queue=a\n#COBALT --queue=R.b", {"queue": "R.b"}),
        ("#COBALT -M ann@example.org --mode script -v", {"notify": "ann@example.org"}),
        ("#COBALT --dependencies 1000[]:7", {"all_dependencies": ["1000[]", 7]}),
        ("#COBALT -h --dependencies 1:2 --umask 077", {"user_hold": True, "umask": 0o77}),
    ],
)
def test_directives_as_people_write_them(submit, lines, wanted):
    spec = submit(f"#!/bin/sh\n{lines}\necho\n")
    spec["name"] = spec["jobname"]
    assert {key: spec[key] for key in wanted} == wanted
    assert spec["stderr"] == ""


def test_the_command_line_wins_and_what_follows_the_script_is_the_scripts(submit, tmp_path):
    text = "#!/bin/sh\n#COBALT -n 2 -t 9 --env A=1:B=1 -o x --dependencies 1\n"
    flags = ["-n", "3", "--env", "B=2", "-O", "y", "--dependencies", "none"]
    spec = submit(text, *flags, "job.sh", "-n", "4", "--help")
    assert (spec["nodes"], spec["walltime"], spec["envs"]) == (3, 9, {"A": "1", "B": "2"})
    assert (spec["outputpath"], spec["all_dependencies"]) == ("y.output", [])
    assert (spec["command"], spec["args"]) == (str(tmp_path / "job.sh"), ["-n", "4", "--help"])


def test_directives_count_without_a_first_line_or_a_last_line_end(submit):
    assert submit("#COBALT -n 2")["nodes"] == 2


def test_an_empty_time_on_the_command_line_wins_too(submit):
    assert submit("#!/bin/sh\n#COBALT -t 9\n", "--time=", "job.sh")["walltime"] is None


def test_a_late_directive_earns_a_warning(submit):
    spec = submit("#!/bin/sh\necho\n#COBALT -n 2\n")
    assert spec["nodes"] == 1
    assert "line 3: #COBALT after the first command is ignored" in spec["stderr"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#!/bin/sh\r\n#COBALT -n 2\r\n", "Windows (CRLF) line ends"),
        ("", "job.sh is empty"),
        ("#!/bin/sh\r#COBALT -n 2\r", "old Mac (CR) line ends"),
        ("#!/bin/sh\n#COBALT --array 9-1\n", "line 2: argument --array: 9-1 runs backwards"),
        ("#!/bin/sh\n#COBALT \N{EN DASH}n 2\n", "line 2: unrecognized arguments"),
        ("#!/bin/sh\n".encode("utf-8-sig"), "byte-order mark"),
        ("#!/bin/sh\n".encode("utf-16"), "UTF-16"),
        ("#!/bin/sh\n#COBALT -n two\n", "line 2: argument -n/--nodecount: 'two' is not a whole"),
        ("#!/bin/sh\n\n#COBALT --colour red\n", "line 3: unrecognized arguments: --colour"),
        ("#!/bin/sh\n#COBALT --jobname 'open\n", "line 2: no closing quotation"),
    ],
)
def test_a_script_that_cannot_work_is_refused_by_name(submit, text, message):
    assert message in submit(text)["stderr"]


@pytest.mark.parametrize(
    ("lines", "ours"),
    [
        ("#SBATCH --nodes=2 --time=05:00:00", "-n 2 -t 05:00:00"),
        ("#SBATCH -N4\n\n#SBATCH -t 1-12 # -N 9", "-n 4 -t 36:00:00"),
        ("#SBATCH --time 30 -p gpu -J 'a b'", "-n NODES -t 00:30:00 -q gpu --jobname 'a b'"),
        ("#SBATCH --ntasks=8 --time-min=5 -t 1:30", "-n NODES -t 00:01:30"),
        ("#PBS -l nodes=3:ppn=8,walltime=2:00:00", "-n 3 -t 02:00:00"),
        ("#PBS -l select=2:ncpus=4\n#PBS -l walltime=600", "-n 2 -t 00:10:00"),
        ("#PBS -N name", "-n NODES -t TIME --jobname name"),
        ("#OAR -l /host=2/core=4,walltime=1:30", "-n 2 -t 01:30:00"),
        ("#OAR -l nodes=1,walltime=2", "-n 1 -t 02:00:00"),
    ],
)
def test_another_schedulers_lines_are_refused_with_ours(submit, lines, ours):
    script = f"#!/bin/sh\n{lines}\ntrue\n"
    assert submit(script)["stderr"].endswith(f"#COBALT {ours}\n")
    assert "line 2" in submit(script, "-n", "1", "job.sh")["stderr"]
    assert submit(script, "-n", "7", "-t", "5", "job.sh")["nodes"] == 7
    assert submit(f"#COBALT -t 0\n{script}", "-n", "7", "job.sh")["nodes"] == 7


@pytest.mark.parametrize("lines", ["##SBATCH -N 2", "#PBS is gone", "cat <<E\n#SBATCH -N 2\nE"])
def test_what_another_scheduler_would_not_read_is_no_directive(submit, lines):
    assert submit(f"#!/bin/sh\n{lines}\n")["nodes"] == 1


def test_the_command_line_overrules_a_scripts_preemptable(submit):
    script = "#!/bin/sh\n#COBALT --preemptable\n"
    assert submit(script)["preemptable"] is True
    assert submit(script, "--no-preemptable", "job.sh")["preemptable"] is False


def test_a_missing_run_bit_or_file_is_refused(submit):
    assert "not executable; run: chmod +x" in submit("#!/bin/sh\n", mode=0o644)["stderr"]
    assert submit("", "nope.sh")["stderr"] == "qsub: nope.sh: no such file\n"


@pytest.mark.parametrize("text", [b"#!/bin/sh\necho caf\xe9\nexit\n\0\xff", b"echo bare\n"])
def test_a_script_is_sent_byte_for_byte(submit, text):
    assert b64decode(submit(text)["script"]) == text


def test_a_binary_of_any_size_is_sent_by_its_path_alone(submit):
    assert submit(b"\x7fELF".ljust(MAX_SCRIPT + 1, b"\0"))["script"] is None


def test_a_script_that_is_too_long_to_keep_is_refused(submit):
    assert "job.sh is over the limit of 4 MiB" in submit("#".ljust(MAX_SCRIPT + 1))["stderr"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-i", "nope"], "--inputfile: there is no file {}/nope"),
        (["--cwd", "sub", "-i", "in-1"], "--inputfile: there is no file {}/sub/in-1"),
        (["-i", "sub"], "--inputfile: {}/sub is a folder"),
        (["--array", "1-2", "-i", "in-$COBALT_ARRAY_INDEX"], "there is no file {}/in-2"),
    ],
)
def test_an_input_that_cannot_be_read_is_refused(submit, tmp_path, flags, message):
    (tmp_path / "sub").mkdir()
    (tmp_path / "in-1").touch()
    assert message.format(tmp_path) in submit("#!/bin/sh\n", *flags, "job.sh")["stderr"]


@pytest.mark.parametrize(
    "flags",
    [
        ["-i", "/dev/null"],
        ["-i", "in-$jobid"],
        ["--array", "1", "-i", "in-${COBALT_ARRAY_INDEX}"],
        ["-i", "later", "--dependencies", "7"],
        ["-i", "later", "--held"],
    ],
)
def test_an_input_that_is_there_or_may_yet_be_written_is_taken(submit, tmp_path, flags):
    (tmp_path / "in-1").touch()
    assert submit("#!/bin/sh\n", *flags, "job.sh")["stderr"] == ""


def test_from_another_host_only_the_jobs_folder_is_taken_to_be_shared(submit, monkeypatch):
    monkeypatch.setenv("COBALTLIKE_SERVER", "https://127.0.0.1:1")
    assert submit("#!/no/such\n", "-i", "/no/such", "job.sh")["stderr"] == ""
    assert submit("#!/usr/bin/env no-such\n")["stderr"] == ""
    assert "there is no file" in submit("#!/bin/sh\n", "-i", "nope", "job.sh")["stderr"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("#!/no/such -x", "'/no/such' on its #! line does not exist"),
        ("#! bash", "'bash' on its #! line does not exist"),
        ("#!/etc/passwd", "'/etc/passwd' on its #! line is not executable"),
        ("#!/usr/bin/env pyhton3", "'pyhton3' on its #! line is not in the job's PATH"),
        ("#!/usr/bin/env -S pyhton3 -u", "'pyhton3' on its #! line is not in the job's PATH"),
    ],
)
def test_an_interpreter_that_is_missing_where_the_script_runs_is_refused(submit, line, message):
    assert message in submit(f"{line}\n")["stderr"]
    assert submit(f"{line}\n", "-q", "on-nodes", "job.sh")["stderr"] == ""
    assert submit(f"{line}\n", "--dependencies", "7", "job.sh")["stderr"] == ""


@pytest.mark.parametrize(
    "text",
    [
        "#!/usr/bin/env mine\n#COBALT --env PATH=bin\n",
        "#!/usr/bin/env -S PATH=bin mine\n",
        "#!bin/mine\n",
        "#!\n",
    ],
)
def test_an_interpreter_is_looked_for_as_the_job_would(submit, tmp_path, text):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mine").symlink_to("/bin/sh")
    assert submit(text)["stderr"] == ""


def test_qsub_imports_nothing_that_is_slow_to_load():
    code = "import sys, cobaltlike.cli.jobs.qsub; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"dataclasses", "msgspec", "ssl", "twisted"}.isdisjoint(loaded)
