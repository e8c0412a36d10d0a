"""A script's exit status is stored though the disk has filled up while it ran."""

import subprocess
import sys

import pytest

_END_ON_A_FULL_DISK = """
import contextlib, os, pathlib, sys
from cobaltlike.forker import processes
from cobaltlike.forker.spool import SpoolEntry
from cobaltlike.forker.task import ForkerReport

spool = pathlib.Path(sys.argv[1])
entry = SpoolEntry(spool, "t")
entry.folder.mkdir()
entry.mark_started(processes.inspect(os.getpid()), None)
with contextlib.suppress(OSError):
    (spool / "ballast").write_bytes(bytes(2**20))
entry.finish(ForkerReport(1, 2, 3, "the script exited with status 3"))
print(os.statvfs(spool).f_bfree, entry.report().status)
"""


@pytest.mark.real
def test_a_report_is_written_on_a_full_disk(tmp_path):
    mounted = ["sh", "-ec", 'mount -t tmpfs -o size=64k none "$0"; exec "$@"', tmp_path]
    command = ["unshare", "--mount", *mounted, sys.executable, "-c", _END_ON_A_FULL_DISK, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout == "0 3\n", done.stderr
