"""Debian's Slurm 22.05, with no delays of its own making, and no accounting."""

import ctypes
import os
import socket
import struct
import subprocess
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from benchmarks.figures import resident_mb, wait_for
from benchmarks.sites import Shape, Site

#: A larger machine is of "cloud" nodes, which jobs hold while they seem to boot.
MOST_REAL_NODES = 64

_PORT = 19300
_SETTINGS = """
    ClusterName=bench SlurmctldHost={host}(127.0.0.1) SlurmctldPort={port} SlurmdPort=19399
    SlurmUser=root SlurmdUser=root MailProg=/bin/true
    AuthType=auth/munge CredType=cred/munge AuthInfo=socket={folder}/munge.sock
    StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n
    SlurmctldPidFile={folder}/ctld.pid SlurmdPidFile={folder}/%n.pid
    SlurmctldLogFile={folder}/ctld.log SlurmdLogFile={folder}/%n.log
    SlurmctldDebug=error SlurmdDebug=error
    ProctrackType=proctrack/pgid TaskPlugin=task/none MpiDefault=none
    JobAcctGatherType=jobacct_gather/none SlurmdParameters=config_overrides
    SelectType=select/linear SchedulerType=sched/backfill ReturnToService=2 MaxJobCount=200000
    SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
"""
_CLOUD = """
    SuspendProgram=/bin/true ResumeProgram=/bin/true SuspendTime=60000 ResumeTimeout=30000
    ResumeRate=0 SlurmdTimeout=0 PrivateData=cloud
"""
# Where the fields of job_desc_msg_t lie on x86-64.
_REQUEST_BYTES = 880
_TEXTS = {"script": 536, "name": 400, "work_dir": 696, "std_out": 816}
_NUMBERS = {"min": 716, "max": 720, "minutes": 620, "user": 680, "group": 312, "variables": 268}
_ENVIRONMENT = 224


class Slurm(Site):
    """Slurm as the scheduler under test."""

    def submit(self, script: Path, shapes: Sequence[Shape]) -> None:
        os.environ["SLURM_CONF"] = self.env["SLURM_CONF"]
        for shape in shapes:
            _submit(_library(self.folder), _contents(script), shape)

    def add_many(self, count: int) -> None:
        """One by one, it slows to a crawl. Changing an array's tasks makes a job of each."""
        for _ in range(count // 1000):
            options = "--parsable", "-o/dev/null", "-N1", "-t60", "--array=0-999"
            jobid = self.run("sbatch", *options, self.script).strip()
            self.run("scontrol", "update", f"JobId={jobid}_[0-998]", "TimeLimit=59")

    def submit_by_command(self) -> None:
        self.run("sbatch", "-o/dev/null", "-N1", "-t5", self.script)

    def start_by_the_quickest_way(self) -> None:
        self.run("srun", "-N1", "-t5", self.script)

    def listing(self) -> list[str]:
        return self.run("squeue").splitlines()[1:]

    def count(self, waiting: bool = False) -> int:
        return len(self.run("squeue", "-ho%A", *["-tPD"] * waiting).split())

    def restart_s(self) -> float:
        self._controller.terminate()
        self._controller.wait()
        began = time.perf_counter()
        self._start_controller()
        return time.perf_counter() - began

    def memory_mb(self) -> float:
        return resident_mb(self._controller.pid)

    def _start(self) -> None:
        folder = self.folder
        self.env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "SLURM_CONF": f"{folder}/slurm.conf"}
        if os.uname().machine != "x86_64" or " 22.05." not in self.run("/usr/sbin/slurmctld", "-V"):
            raise RuntimeError("the calls to libslurm are written for Slurm 22.05 on x86-64")
        real = range(self.nodes if self.nodes <= MOST_REAL_NODES else 0)
        for name in ("state", *(f"spool-n{number}" for number in real)):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text("\n".join(self._settings(real)) + "\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = (f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items())
        self._daemon("munged", "-F", "--num-threads=10", *options)
        wait_for((folder / "munge.sock").exists, "munged")
        self._start_controller()
        for number in real:
            self._daemon("slurmd", "-D", "-N", f"n{number}")
        wait_for(lambda: self.run("sinfo", "-hNo%t").split().count("idle") >= len(real), "slurmd")

    def _settings(self, real: range) -> list[str]:
        host = socket.gethostname().partition(".")[0]
        lines = _SETTINGS.format(host=host, port=_PORT, folder=self.folder).split()
        for n in real:
            lines += [f"NodeName=n{n} NodeHostname={host} NodeAddr=127.0.0.1 Port={_PORT + 1 + n}"]
        lines += [] if real else _CLOUD.split()
        for first in () if real else range(0, self.nodes, 250):  # Every client reads these lines.
            count = min(250, self.nodes - first)
            names = f"f[{first}-{first + count - 1}]"
            addresses = f"127.1.{first // 250}.[1-{count}]"
            lines += [f"NodeName={names} NodeAddr={addresses} State=CLOUD"]
        return [*lines, "PartitionName=p Nodes=ALL Default=YES OverSubscribe=EXCLUSIVE"]

    def _start_controller(self) -> None:
        self._controller = self._daemon("slurmctld", "-D")
        wait_for(_is_listening, "slurmctld", step_s=0.01)
        wait_for(lambda: "UP" in self.run("scontrol", "ping"), "slurmctld")

    def _daemon(self, *argv: str) -> subprocess.Popen[bytes]:
        with (self.folder / "daemons.log").open("ab") as log:
            daemon = subprocess.Popen(argv, env=self.env, cwd=self.folder, stdout=log, stderr=log)
        self._exits.callback(daemon.wait)
        self._exits.callback(daemon.kill)
        return daemon


def _is_listening() -> bool:
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{_PORT:04X}") and row[3] == "0A" for row in rows)


_contents = cache(Path.read_bytes)


@cache
def _library(site: Path) -> ctypes.CDLL:
    library = ctypes.CDLL("libslurm.so.38", ctypes.RTLD_GLOBAL)
    library.slurm_init(None)
    return library


def _submit(library: ctypes.CDLL, script: bytes, shape: Shape) -> None:
    request = ctypes.create_string_buffer(_REQUEST_BYTES)
    reply = ctypes.c_void_p()
    library.slurm_init_job_desc_msg(request)
    texts = [ctypes.create_string_buffer(text) for text in (script, b"job", b"/", b"/dev/null")]
    environment = (ctypes.c_char_p * 2)(b"PATH=/bin", None)
    pointed = zip([*_TEXTS.values(), _ENVIRONMENT], [*texts, environment], strict=True)
    for offset, value in pointed:
        struct.pack_into("Q", request, offset, ctypes.addressof(value))
    numbers = shape.nodes, shape.nodes, shape.minutes, 0, 0, 1
    for offset, number in zip(_NUMBERS.values(), numbers, strict=True):
        struct.pack_into("I", request, offset, number)
    if library.slurm_submit_batch_job(request, ctypes.byref(reply)):
        raise RuntimeError("libslurm refused a job")
    library.slurm_free_submit_response_response_msg(reply)
