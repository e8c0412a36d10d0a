"""Writes what this version stores into a folder, for later versions to open.

A database is kept as SQL, and the spool without its FIFOs, since git takes neither well.
"""

import json
import os
import shutil
import sqlite3
from collections import ChainMap
from contextlib import closing
from ipaddress import IPv4Network
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import asdict, replace

from cobaltlike.admin import backups
from cobaltlike.component.rpc.decorators import marked
from cobaltlike.component.store import integrity
from cobaltlike.config.reader import Section
from cobaltlike.config.secrets import Secret
from cobaltlike.config.settings import load_settings
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.drivers.registry import find_driver
from cobaltlike.forker import processes, spool
from cobaltlike.forker.task import ForkerReport
from cobaltlike.locator import tokens
from cobaltlike.system.leases.providers import Terms
from support.busy import ALL_DAEMONS
from support.busy_stores import FOLDERS, STORES, BusyWorldWithStores
from support.fakes import FakeClock
from support.sweeps import Bench
from support.world import ADMIN

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/formats"
TOKENS = ("example-of-a-valid-token", "example-of-a-revoked-token")
_SWEEP = """\
name: sizes
parameters: {size: [1, 2, 3, 4]}
retries: 0
max_running: 1
gather: [out.csv]
steps:
  - {name: make, run: make, put: [input.txt], get: [program]}
  - {name: work, run: ./program $size, needs: [make], get: [out.csv]}"""


def write(target):
    with TemporaryDirectory() as folder:
        _write_all(fresh := Path(folder, target.name))
        shutil.rmtree(target, ignore_errors=True)
        shutil.move(fresh, target)


def _write_all(target):
    (target / "state").mkdir(parents=True)
    shutil.copy(FIXTURES / "cobaltlike.yaml", target)
    (target / "secrets").mkdir()
    (target / "secrets/example").write_text("not-a-secret\n")
    _save(target / "settings.json", meaning(target / "cobaltlike.yaml"))
    for part in (_write_state, _write_sweep):
        with (
            TemporaryDirectory() as folder,
            pytest.MonkeyPatch.context() as patch,
            closing(BusyWorldWithStores(Path(folder))) as world,
        ):
            part(world, target, patch)


def unpack(fixture, folder):
    """Make a state folder of it again."""
    shutil.copytree(fixture / "state", folder, dirs_exist_ok=True)
    for slot in (folder / "spool").iterdir():
        os.mkfifo(slot / "control")
    for dump in fixture.glob("state/*.sql"):
        with closing(sqlite3.connect(folder / dump.stem)) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {dump.read_text()}")
        integrity.examine(folder / dump.stem)  # As a daemon does first.


def running_tasks(folder):
    """The forker's reports, as if no script in this state folder had ended."""
    slots = spool.spool_entries(folder / "spool")
    started = {slot.name: json.loads(Path(slot.folder, "started").read_text())[0] for slot in slots}
    return {name: {"started": time, "status": None} for name, time in started.items()}


def part_of(new, old):
    """What of `new` has a place in `old`, since fields may be added."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: part_of(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list):
        return [*map(part_of, new, old), *new[len(old) :]]
    return new


def meaning(file):
    """The settings as the daemons and their drivers read them, by the keys of the file."""

    def plain(value, key=""):
        if isinstance(value, Section):
            driver = find_driver(key.removesuffix("s"), value)
            terms = {"power": [getattr(driver, "Pacing", Pacing)], "providers": [Terms]}
            kinds = [driver.Settings, *terms.get(key, [])]
            keys = {"driver"}.union(*map(_keys, kinds))
            parts = [plain(value.read(kind, skip=keys - _keys(kind))) for kind in kinds]
            return dict(ChainMap(*parts))
        if isinstance(value, Secret | Path):
            return os.path.relpath(getattr(value, "path", value), file.parent).lstrip("./")
        if isinstance(value, frozenset | IPv4Network):
            return sorted(value) if isinstance(value, frozenset) else str(value)
        if isinstance(value, msgspec.Struct):
            fields = {name.removesuffix("_s"): item for name, item in asdict(value).items()}
            return {name: plain(item, name) for name, item in fields.items()}
        if isinstance(value, dict):
            return {name: plain(item, key) for name, item in value.items()}
        return [plain(item, key) for item in value] if isinstance(value, tuple) else value

    return plain(load_settings(file))


def _keys(struct):
    return {name.removesuffix("_s") for name in struct.__struct_fields__}


def _write_state(world, target, patch):
    patch.setattr(tokens, "new_token", iter(TOKENS).__next__)
    world.fill()
    _save(target / "store_answers.json", world.store_answers())
    _catch_outboxes_full(world)
    _save(target / "answers.json", _answers(world))
    _save(target / "outside.json", world.outside())
    _write_spool(world, target / "state/spool", patch)
    patch.setattr(backups, "time", SimpleNamespace(time=world.clock.seconds))
    backups.take(replace(world.settings, state_dir=world.folder), target / "backup.tar.gz")

    for name in FOLDERS:
        shutil.copytree(world.folder / name, target / "state" / name)
    for daemon in (*ALL_DAEMONS, *STORES):
        with closing(sqlite3.connect(world.folder / f"{daemon}.db")) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            lines = [*database.iterdump(), f"PRAGMA user_version = {version};\n"]
        (target / f"state/{daemon}.db.sql").write_text("\n".join(lines))
        integrity.note_made(target / f"state/{daemon}.db")


def _catch_outboxes_full(world):
    """A hook and the accounting log have yet to hear of these."""
    jobid = world.submit(1, 1, by="nobody", jobname="deleted", attrs={"location": "n6"})
    world.queue_manager.adjust_job_scores([{"jobid": jobid}], 1000)
    world.reach(jobid, "starting", within_s=0)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.system.nodes_down(["n6"], None, "a new disk")
    world.scheduler.set_reservations([{"name": "repair"}], {"duration": 7200})
    world.wait(0)


def _answers(world):
    """Each public listing with all its fields, as [daemon, method, answer]."""
    calls = [
        (
            "scheduler",
            "get_reservations",
            world.lives["scheduler"].component._reservations._reservations.view,
        ),
        ("service-location", "get_tokens", world.lives["service-location"].component._tokens._view),
        *(
            (daemon, name, marks.view)
            for daemon, life in world.lives.items()
            for name, (_, marks) in marked(life.component).items()
            if marks.view and name.startswith("get_")
        ),
    ]
    answers = []
    for daemon, name, view in calls:
        spec = {field: "*" for field in view.fields if field != "est_start_time"}
        answers.append([daemon, name, getattr(world.called_by(ADMIN, daemon), name)([spec])])
    return answers


def _write_spool(world, folder, patch):
    """The script of the job `running` has ended unheard. The others have not."""
    patch.setattr(processes, "boot_id", lambda: "an-earlier-boot")
    script = processes.inspect(os.getpid())._replace(pid=2**22, born=1)  # No process has that id.
    folder.mkdir()
    for task in world.forker.started:
        if report := world.forker.reports.get(task.name):
            os.close((slot := spool.SpoolEntry(folder, task.name)).create())
            Path(slot.nodefile).write_text("".join(f"{node}\n" for node in task.nodes))
            (then := FakeClock()).advance(report["started"])
            patch.setattr(
                spool, "time", SimpleNamespace(time=then.seconds, monotonic=then.monotonic)
            )
            slot.mark_started(script, None)
            if "GREETING" in task.env:
                now = world.clock.seconds()
                ending = {
                    "status": 7,
                    "reason": "exited with status 7",
                    "ran_s": now - report["started"],
                }
                slot.finish(ForkerReport(report["started"], now, **ending))
            Path(slot.folder, "control").unlink()


def _write_sweep(world, target, patch):
    """Killed with size 1 done, 2 failed, 3 submitted and 4 pending."""
    bench = sweep_bench(world, patch)
    (bench.folder / "input.txt").write_text("1 2 3\n")
    bench.behave = lambda parameters: (20, 9 * (parameters["size"] == "2"))
    bench.write(_SWEEP, steps="")
    bench.run_until(lambda: len(bench.jobs("get_history")) == 2 and bench.jobs())
    shutil.copytree(bench.folder, target / "sweep", ignore=shutil.ignore_patterns("lock"))


def sweep_bench(world, patch):
    world.clock.advance(1_800_000_000)
    for daemon in ALL_DAEMONS:
        world.start(daemon)
    world.add_nodes(["n1"])
    world.queue_manager.add_queues([{"name": "default", "state": "running"}])
    (bench := Bench(world, world.folder / "sweep")).stand_in(patch)
    return bench


def _save(path, content):
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")
