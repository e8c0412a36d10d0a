"""A failure within a command of several lines is the command's failure."""

import shutil
import subprocess

import pytest

from cobaltlike.client import Job
from cobaltlike.client._jobs import specs_of
from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.remote_dir import RemoteDir

CASES = [
    ("echo a\n(exit 3)\necho b", 3, "a\n"),
    ("echo a\n(exit 4) | cat\necho b\n", 4, "a\n"),
    ("false || echo a\necho 'b|c' | cat", 0, "a\nb|c\n"),
    ("false; (exit 4) | cat; echo a\n", 0, "a\n"),
]


def on_a_host(tmp_path, command):
    with RemoteDir([Host("a", "", None, str(tmp_path))], {}) as place:
        (result,) = place.run(place.hosts, command, {})
    return result.status, result.stdout


def as_a_job(tmp_path, command, **options):
    (spec,) = specs_of([Job(command)])
    words = [spec["command"], *spec["args"]]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    return done.returncode, done.stdout


@pytest.mark.parametrize("run", [on_a_host, as_a_job])
@pytest.mark.parametrize(("command", "status", "stdout"), CASES)
def test_several_lines_stop_at_a_failure_and_one_line_is_left_to_sh(
    tmp_path, run, command, status, stdout
):
    assert run(tmp_path, command) == (status, stdout)


def test_a_pipeline_does_not_change_what_echo_prints(tmp_path):
    plain = on_a_host(tmp_path, r"echo 'a\tb'")
    assert on_a_host(tmp_path, "true | true\n" + r"echo 'a\tb'") == plain


def test_a_pipeline_is_refused_where_no_shell_could_see_it_fail(tmp_path):
    if subprocess.run(["/bin/sh", "-c", "set -o pipefail"], capture_output=True).returncode == 0:
        pytest.skip("this /bin/sh has pipefail")
    (tmp_path / "cat").symlink_to(shutil.which("cat"))
    no_bash = {"PATH": str(tmp_path)}
    assert as_a_job(tmp_path, "echo a\necho b | cat", env=no_bash) == (126, "")
    assert as_a_job(tmp_path, "echo a\nfalse || echo b", env=no_bash) == (0, "a\nb\n")
