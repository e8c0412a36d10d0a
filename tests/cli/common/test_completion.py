"""Completion: what is offered, and what the real shells make of it."""

import os
import pty
import re
import select
import subprocess

import pytest
from support.lab import PROGRAMS

from cobaltlike.cli.common.completing import complete


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cobaltlike node", ["nodelist", "nodeadm", "nodes"]),
        ("cobaltlike help wh", ["why"]),
        ("cobaltlike --v", ["--version"]),
        ("/usr/bin/radm --non", ["--nonfunc", "--nonsched"]),
        ("radm n1 --state ", ["idle", "blocked"]),
        ("radm --state=b", ["--state=blocked"]),
        ("radm --setattr 'a:b c:d' --state 'i", ["idle"]),
        ("cobaltlike power o", ["on", "off"]),
        ("cobaltlike lab ", ["up", "fault"]),
        ("cobaltlike lab fault dir node01 no", ["no-callback", "no-disk", "none"]),
        ("cobaltlike nodes import --dr", ["--dry-run"]),
        ("cobaltlike completion bash --", ["--help"]),
        ("cobaltlike serve system --config ", None),
        ("qsub -n 2 ", None),
        ("qsub job.sh --ker", None),
        ("qdel ", []),
        ("cobaltlike nonsense ", []),
    ],
)
def test_words_come_from_the_parsers_and_need_no_daemon(line, words, monkeypatch, tmp_path):
    monkeypatch.setenv("COBALTLIKE_SERVER", str(tmp_path))
    assert complete(line) == words


TYPED = {
    "cobaltlike sched": "cobaltlike schedctl",
    "cobaltlike lab up x --rebuild us": "cobaltlike lab up x --rebuild user-change",
    "nodelist --noh": "nodelist --noheader",
    "qdel 10": "qdel 1000",
    "qsub --kernel=ex": "qsub --kernel=experimental",
    "qsub -n 2 my-j": "qsub -n 2 my-job.sh",
    "qsub --inputfile=my-j": "qsub --inputfile=my-job.sh",
    "nodeadm --queue short:d": "nodeadm --queue short:default",
    "nodeadm --down node01,node1": "nodeadm --down node01,node10",
    "releaseres d": "releaseres demo",
    "cobaltlike call scheduler sched_": "cobaltlike call scheduler sched_status",
}


@pytest.fixture(scope="module")
def env(lab):
    lab.submit(user_hold=True)
    lab.script("true", "my-job.sh")
    lab.run("radm", "--add", "node10")
    lab.run("setres", "-n", "demo", "-s", "+1d", "-d", "5", "node01")
    path = f"{PROGRAMS}:{os.environ['PATH']}"
    return lab.env | {"PATH": path, "HOME": str(lab.root), "TERM": "dumb", "PS1": "ready>"}


@pytest.mark.real
@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc", "source <(cobaltlike completion bash)"),
        ("zsh -f", "autoload compinit; compinit -u -D; source <(cobaltlike completion zsh)"),
        (
            "zsh -f",
            "cobaltlike completion zsh >~/_cobaltlike; fpath+=~; autoload compinit; compinit -u -D",
        ),
    ],
)
def test_a_tab_completes_the_line(lab, env, program, shell, setup):
    name, flag = shell.split()
    ours, theirs = pty.openpty()
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    command = ["setsid", "--ctty", program(name), flag, "-i"]
    process = subprocess.Popen(command, env=env, cwd=lab.work, **ends)
    os.close(theirs)

    def await_prompt(pattern):
        seen = b""
        while not re.search(pattern, seen, re.DOTALL):
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)

    def enter(keys):
        os.write(ours, f"{keys}; echo fin''ished\n".encode())
        await_prompt(b"finished.*ready>")

    try:
        await_prompt(b"ready>")
        enter(f"set -o emacs; : >~/lines; {setup}")
        for typed in TYPED:
            enter(f"{typed}\t\x01echo >>~/lines \x05")  # Tab, and then to each end of the line.
    finally:
        process.kill()
        process.wait()
        os.close(ours)
    assert (lab.root / "lines").read_text().splitlines() == list(TYPED.values())


@pytest.mark.real
def test_fish_completes_the_line(lab, env, program):
    script = "cobaltlike completion fish | source; for line in $argv; complete -C $line; end"
    command = [program("fish"), "--no-config", "-c", script, *TYPED]
    done = subprocess.run(command, env=env, cwd=lab.work, capture_output=True, text=True)
    offered = [line.split("\t")[0] for line in done.stdout.splitlines()]
    assert offered == [line.split()[-1] for line in TYPED.values()]
