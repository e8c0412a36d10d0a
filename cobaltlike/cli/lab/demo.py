"""Start a lab of 8 simulated nodes, run some jobs on it, and clean up.

examples:
  cobaltlike demo
"""

import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.live_view import JOB_FIELDS, NODE_FIELDS, LiveView, show
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.upload import upload

_SCRIPT = """\
echo "job $COBALT_JOBID has $COBALT_PARTSIZE node(s):" $(cat "$COBALT_NODEFILE")
sleep "$1"
"""

_OWN_IMAGE = "my-system"
# A simulated node runs none of an image's files, so they need only be there.
_OWN_FILES = ("boot/vmlinuz-demo", "sbin/init", "usr/sbin/sshd")

# Name, nodes, image, walltime in minutes, seconds that it runs, and the job that it waits for.
_JOBS = [
    ("baseline", 4, "default", 10, 3, None),
    ("own-system", 2, _OWN_IMAGE, 10, 2, None),
    ("scale-out", 8, "experimental", 10, 1, None),
    ("quick-look", 2, "default", 1, 1, None),
    ("report", 1, "default", 5, 0, "scale-out"),
]

_INTRODUCTION = """\
Five jobs ask for 8 simulated nodes and three images, of which one is uploaded
now. Each node's disk is erased, and then gets its job's image. scale-out must
wait for the whole machine; quick-look is short enough to pass it; report
depends on it.
"""

_NEXT = """
That lab is gone now. To keep one running:

{path}  cobaltlike lab up ~/lab

and in another terminal:

{path}  export COBALTLIKE_SERVER=~/lab/run
  qsub -n 2 -t 5 --kernel experimental uname -a
  qstat; nodelist; cobaltlike history 1000"""


def main(program: str, arguments: list[str]) -> int:
    Parser(program, __doc__).parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(_INTRODUCTION, flush=True)
    with tempfile.TemporaryDirectory(prefix="cobaltlike-") as name, _lab(Path(name)) as server:
        queue_manager = Connection("queue-manager", server)
        print(f"Added the image {_add_image(server, Path(name))} from a tarball.\n", flush=True)
        jobids = _submit(queue_manager, Path(name))
        show(_scenes(Connection("system", server), queue_manager, jobids))
        print("\nWhat the jobs wrote:\n")
        wanted = {"outcome": "*", "reason": "*", "outputpath": "*"}
        for job in queue_manager.call("get_history", [wanted | {"jobid": j} for j in jobids]):
            if job["outcome"] != "completed":
                raise Fault(f"job {job['jobid']} failed: {job['reason']}")
            print(f"  {job['jobid']}.output: {Path(job['outputpath']).read_text().strip()}")
    programs = shlex.quote(os.path.dirname(os.path.abspath(sys.executable)))
    print(
        _NEXT.format(path="" if shutil.which("cobaltlike") else f"  export PATH={programs}:$PATH\n")
    )
    return 0


@contextmanager
def _lab(folder: Path) -> Iterator[str]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "cobaltlike", "lab", "up", str(folder)],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal_on_parent_death(signal.SIGTERM),
    ) as lab:
        try:
            if not (lab.stdout and lab.stdout.readline().startswith(b"ready")):
                raise Fault("the lab did not start")
            yield str(folder / "run")
        finally:
            lab.terminate()
            lab.wait()


def _add_image(server: str, folder: Path) -> str:
    """As `cobaltlike images add` does. Returns NAME@VERSION."""
    (scratch := folder / "scratch").mkdir()
    with tarfile.open(tarball := folder / "root.tar", "w") as tar:
        for name in _OWN_FILES:
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(name), 0o755
            tar.addfile(member, io.BytesIO(name.encode()))
    image = convert(str(tarball), scratch)
    return upload(Connection("image-store", server).call, _OWN_IMAGE, image, lambda *_: None).label


def _submit(queue_manager: Connection, folder: Path) -> list[int]:
    script = folder / "job.sh"
    script.write_text(_SCRIPT)
    jobids: dict[str, int] = {}
    for name, nodes, image, walltime, seconds, parent in _JOBS:
        spec = {
            "submit_key": name,
            "jobname": name,
            "nodes": nodes,
            "kernel": image,
            "walltime": walltime,
            "command": "/bin/sh",  # The temporary folder may not allow running programs.
            "args": [str(script), str(seconds)],
            "cwd": str(folder),
            "all_dependencies": [jobids[parent]] if parent else [],
        }
        jobids[name] = queue_manager.call("add_jobs", [spec])[0]["jobid"]
    return list(jobids.values())


def _scenes(system: Connection, queue_manager: Connection, jobids: list[int]) -> Iterator[LiveView]:
    while True:
        jobs = queue_manager.call("get_history", [JOB_FIELDS | {"jobid": j} for j in jobids])
        nodes = system.call("get_resources", [NODE_FIELDS])
        yield LiveView(nodes, jobs)
        if any(job["outcome"] not in (None, "completed") for job in jobs):
            return
        are_at_rest = all(node["phase"] in ("off", "standby") for node in nodes)
        if are_at_rest and all(job["state"] == "done" for job in jobs):
            return
        time.sleep(0.1)
