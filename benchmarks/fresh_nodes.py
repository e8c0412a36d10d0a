"""The time from a submission to a script on erased, freshly imaged nodes."""

import json
import math
import random
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.figures import Row, wait_for
from benchmarks.ours import Ours
from cobaltlike.config.imaging import ALL_NODES
from cobaltlike.config.settings import SchedulerSettings
from cobaltlike.lab.layout import OUTLETS, Folder
from cobaltlike.lab.vm import parts as vm_parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root, pack_root
from cobaltlike.ramdisk.build import build_ramdisk, default_cache
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.swf import Entry
from cobaltlike.simulator.testbed import Testbed

_PACKAGES = default_cache().with_name("packages")
_GUESTS = {"node01": "BIOS", "node02": "UEFI"}
_ROUNDS = 2
_BOOT_S = 60
_STAGGER_S = 0.5
_KEXEC_SHARE = 1 / 7
_PROBE_S = 2
_DISK = 1 << 30  # Small, since this host does the erasing of all nodes.

_TESTBED = Testbed(nodes=64, build_s=40, boot_s=30, firmware_s=200)
_JOBS = 5000
_IMAGE_WEIGHTS = (16, 8, 4, 2, 1)


def fetch_for_guests() -> None:
    """Fills the caches while there still is a network."""
    with tempfile.TemporaryDirectory() as folder:
        build_ramdisk(Path(folder))
    parts = vm_parts.Parts(_PACKAGES)
    parts.kernel()
    for part in (vm_parts.BUSYBOX, vm_parts.DROPBEAR, vm_parts.PXELINUX, vm_parts.LDLINUX):
        parts.file(part)


class _Wait(NamedTuple):
    seconds: float
    firmware_boots: int


def guest() -> Iterator[Row]:
    """A tiny system, as an entry image and as a managed one. Each guest has a core to itself."""
    site = Ours(len(_GUESTS), "--vm", "--rebuild=always", agent=True)
    shutil.copytree(_PACKAGES, site.lab / "vm/packages", symlinks=True)
    with site, ThreadPoolExecutor() as pool:
        make_tiny_root(root := site.folder / "tiny", vm_parts.Parts(_PACKAGES))
        pack_root(root, tarball := site.folder / "tiny.tar")
        for name in ("usual", *(f"new-{node}-{n}" for node in _GUESTS for n in range(_ROUNDS))):
            site.command("cobaltlike", "images", "add", name, tarball)
            site.command("cobaltlike", "images", "share", name, "--all")
        results = list(pool.map(partial(_waits_on, site), _GUESTS))
    on_standby = fmean(wait.firmware_boots for ways in results for way in ways[:2] for wait in way)
    as_entry = fmean(wait.firmware_boots for ways in results for wait in ways[2])
    work = "Firmware boots in the wait, on standby against an entry image"
    yield Row(work, "boots", on_standby, as_entry, at_most=0)
    for firmware, ways in zip(_GUESTS.values(), results, strict=True):
        ahead_s, standby_s, entry_s = (fmean(wait.seconds for wait in way) for way in ways)
        work = f"qsub to script, {firmware}: on standby against an entry image"
        yield Row(work, "s", standby_s, entry_s, at_most=0.35)
        yield Row(f"The same, {firmware}: written ahead", "s", ahead_s, entry_s, at_most=0.25)


def _waits_on(site: Ours, node: str) -> list[list[_Wait]]:
    """Written ahead, on standby with another image, and with an entry image."""

    def measured(image: str) -> _Wait:
        _await_standby(site, node)
        before = _firmware_boots(site, node)
        wait_s = _wait_s(site, image, "-n1", f"--where=name={node}")
        return _Wait(wait_s, _firmware_boots(site, node) - before)

    _wait_s(site, "usual", "-n1", f"--where=name={node}")
    new = [f"new-{node}-{number}" for number in range(_ROUNDS)]
    ways = ["usual"] * _ROUNDS, new, ["default"] * _ROUNDS
    return [list(map(measured, images)) for images in ways]


def managed(nodes: int = 1000) -> Iterator[Row]:
    """From power-off, with the real agent on each node. The floor counts no time for its work."""
    pdus = range(1, math.ceil(nodes / OUTLETS) + 1)
    pacing = [f"--set=system.power.pdu{number}.stagger={_STAGGER_S}" for number in pdus]
    probing = f"--set=system.pools.default.probe_interval={_PROBE_S}"
    options = "--rebuild=always", f"--boot-seconds={_BOOT_S}", probing, *pacing
    with Ours(nodes, *options, agent=True) as site:
        for slot in (folder := Folder(site.lab)).read_wiring().slots():
            (disk := folder.simulated_disk(slot.name)).parent.mkdir(exist_ok=True)
            with disk.open("wb") as file:
                file.truncate(_DISK)
        for name in ("boot/vmlinuz-1", "sbin/init", "usr/sbin/sshd"):
            (path := site.folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(random.Random(name).randbytes(300_000))
            path.chmod(0o755)
        pack_root(site.folder / "root", tarball := site.folder / "root.tar")
        site.command("cobaltlike", "images", "add", "small", tarball)
        took_s = _wait_s(site, "small", f"-n{nodes}")
    floor_s = (OUTLETS - 1) * _STAGGER_S + _BOOT_S * (1 + _KEXEC_SHARE)
    work = f"A managed deploy on {nodes:,} nodes, against the floor"
    yield Row(work, "s", took_s, floor_s, at_most=1.3)


def write_ahead() -> Iterator[Row]:
    """In the simulator, with three seeds at each load."""
    for load, share in ((0.5, 0.65), (0.3, 0.8)):
        jobs = unwritten = writes = plain_writes = 0
        for entries in (workload(load, seed) for seed in range(3)):
            result = Replay(
                entries, replace(_TESTBED, standby=ALL_NODES), SchedulerSettings()
            ).run()
            jobs += len(entries)
            unwritten += result.jobs_without_write
            writes += round(result.build_node_s / _TESTBED.build_s)
            plain_writes += sum(entry.size for entry in entries)
        work = f"Simulated load {load}: jobs that wait for no write, against all"
        yield Row(work, "jobs", unwritten, jobs, at_least=share)
        work = f"Simulated load {load}: writes, against those without standby"
        yield Row(work, "writes", writes, plain_writes, at_most=1.25)


def workload(load: float, seed: int) -> list[Entry]:
    """Sizes are uniform from 1 to 8. Runs are log-normal around an hour, and ask for up to 4x."""
    dice = random.Random(seed)
    sizes = [dice.randint(1, 8) for _ in range(_JOBS)]
    runs_s = [min(dice.lognormvariate(8.2, 1), 86400) for _ in sizes]
    images = dice.choices("abcde", _IMAGE_WEIGHTS, k=_JOBS)
    node_s = sum(size * run_s for size, run_s in zip(sizes, runs_s, strict=True))
    jobs = []
    now = 0.0
    for number, (size, run_s, image) in enumerate(zip(sizes, runs_s, images, strict=True)):
        now += dice.expovariate(load * _TESTBED.nodes * _JOBS / node_s)
        asked_s, user = run_s * dice.uniform(1, 4), str(dice.randrange(20))
        jobs.append(Entry(number, now, 0, run_s, size, asked_s, 1, user, None, image))
    return jobs


def _wait_s(site: Ours, image: str, *options: str) -> float:
    """From the start of qsub until the script's first output has reached the head."""
    script = site.folder / f"hello-{threading.get_ident()}.sh"
    script.write_text("#!/bin/sh\necho hello\nsleep 1\n")
    script.chmod(0o755)
    quiet = () if image == "default" else ("--kerneloptions=quiet",)  # As the lab's entries are.
    began = time.monotonic()
    jobid = site.command("qsub", "-t30", "--image", image, *quiet, *options, script).strip()
    output = site.folder / f"{jobid}.output"
    wait_for(lambda: output.exists() and output.stat().st_size, "the script", within_s=900)
    return time.monotonic() - began


def _await_standby(site: Ours, node: str) -> None:
    wanted = [{"name": node, "phase": "standby", "image": "usual@1"}]
    find = partial(site.call, "system", "get_resources", wanted)
    wait_for(find, f"{node} to be written ahead", within_s=900, step_s=0.5)


def _firmware_boots(site: Ours, node: str) -> int:
    events = map(json.loads, (site.lab / "rack.log").read_text().splitlines())
    return sum((event["event"], event.get("node")) == ("boot", node) for event in events)
