"""Job scripts that were pasted together, or saved on another system."""

import os
import subprocess
import sys

import pytest

from cobaltlike.cli.jobs._directives import read_directives
from cobaltlike.faults import Fault


@pytest.fixture
def words(tmp_path):
    def words(data):
        (tmp_path / "job.sh").write_bytes(data)
        directives, _ = read_directives(str(tmp_path / "job.sh"))
        return [word for directive in directives for word in directive.words]

    return words


@pytest.mark.parametrize("first", [b"#!/bin/sh", b"#!/bin/bash -el", b"#!/usr/bin/env zsh", b"#"])
def test_a_shell_script_whose_commands_end_in_crlf_is_refused(words, first):
    with pytest.raises(Fault, match=r"job\.sh line 3 has a Windows \(CRLF\) line end"):
        words(first + b"\n#COBALT -n 2\r\ncd run\r\n")


@pytest.mark.parametrize(
    "script",
    [
        b"#!/usr/bin/env python3\n#COBALT -n 2\r\nprint()\r\n",
        b"#!/bin/sh\n#COBALT -n 2\ncat <<END\na,b\r\nEND\n",
        b"#!/bin/sh\n# caf\xe9\n#COBALT -n 2 # caf\xe9\n",
        "#!/bin/sh\n#COBALT\xa0-n\xa02\xa0\n".encode(),
    ],
)
def test_what_does_no_harm_is_let_through(words, script):
    assert words(script) == ["-n", "2"]


def test_a_value_that_is_not_utf_8_is_refused_by_its_line(words):
    with pytest.raises(Fault, match="line 2 is not UTF-8"):
        words(b"#!/bin/sh\n#COBALT --jobname caf\xe9\n")


def test_the_locale_does_not_change_a_value(tmp_path):
    (tmp_path / "job.sh").write_bytes("#COBALT --jobname café\n".encode())
    code = "from cobaltlike.cli.jobs._directives import *; print(ascii(read_directives('job.sh')))"
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert rb"'caf\xe9'" in subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=env
    )


def test_cobalt_s_escapes_reach_env_however_they_are_quoted(tmp_path):
    (script := tmp_path / "job.sh").write_text(r"""#COBALT --env A=\:\=\ 'B=\:' "C=\=" D=\\:""")
    ((directive,), _) = read_directives(str(script))
    assert directive.words == ["--env", r"A=\:\= B=\:", r"C=\=", r"D=\:"]
