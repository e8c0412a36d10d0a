"""What each version has stored opens whole, and work goes on from it. Never edit the fixtures."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

import msgspec
import pytest
from support import old_state
from support.busy import ALL_DAEMONS, OWNER
from support.old_state import part_of
from support.world import ADMIN

from cobaltlike import __version__
from cobaltlike.admin import restore
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.forker.spool import spool_entries
from cobaltlike.host.tokens import digest_of
from cobaltlike.sweep import Sweep

VERSIONS = sorted(path.parent for path in old_state.FIXTURES.glob("*/state"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def old(request):
    return request.param


def resume(world, old, reports):
    world.mailbox = []
    world.resume(json.loads((old / "outside.json").read_text()), reports)


def jobs(world, *fields):
    """By name. Of an array, the last."""
    spec = dict.fromkeys(["jobname", *fields], "*")
    found = world.queue_manager.get_history([spec]) + world.queue_manager.get_jobs([spec])
    return {job["jobname"]: tuple(job[field] for field in fields) for job in found}


def test_this_version_has_its_fixtures():
    assert __version__ in [path.name for path in VERSIONS], "run: scripts/freeze state"


def test_no_stored_field_is_passed_over(old, world, monkeypatch):
    """Decoding would drop one that was renamed without a migration, and say nothing."""
    checked = set()

    def checking(open_shelf):
        def wrapper(store, name, kind):
            with closing(sqlite3.connect(store.path)) as database:
                for (text,) in database.execute(f"SELECT record FROM {name}"):
                    again = msgspec.json.encode(msgspec.json.decode(text, type=kind))
                    assert part_of(json.loads(again), stored := json.loads(text)) == stored
                    checked.add((store.path.name, name))
            return open_shelf(store, name, kind)

        return wrapper

    def checking_split(store, name, kind, fixed_name, fixed, open_table=Store.split_table):
        for _, text in store._database.joined_rows(name, fixed_name):
            again = msgspec.json.encode(msgspec.json.decode(text, type=kind))
            assert part_of(json.loads(again), stored := json.loads(text)) == stored
            checked.update([(store.path.name, name), (store.path.name, fixed_name)])
        return open_table(store, name, kind, fixed_name, fixed)

    monkeypatch.setattr(Store, "split_table", checking_split)
    monkeypatch.setattr(Store, "table", checking(Store.table))
    monkeypatch.setattr(Store, "archive", checking(Store.archive))
    old_state.unpack(old, world.folder)
    for daemon in ALL_DAEMONS:
        world.start(daemon, settle=False)
    world.start_stores()
    assert checked >= {
        (dump.stem, line.split()[2])
        for dump in old.glob("state/*.sql")
        for line in dump.read_text().splitlines()
        if line.startswith("CREATE TABLE")
    }


def test_the_daemons_answer_as_they_did(old, world):
    old_state.unpack(old, world.folder)
    resume(world, old, old_state.running_tasks(world.folder))
    for daemon, method, answer in json.loads((old / "answers.json").read_text()):
        spec = dict.fromkeys(answer[0], "*")
        assert getattr(world.called_by(ADMIN, daemon), method)([spec]) == answer, method


def test_work_goes_on_after_a_reboot(old, world):
    old_state.unpack(old, world.folder)
    reports = {slot.name: asdict(slot.report()) for slot in spool_entries(world.folder / "spool")}
    resume(world, old, reports)
    ids = {name: jobid for name, (jobid,) in jobs(world, "jobid").items()}
    assert world.submit(by=OWNER, submit_key="once") == ids["completed"]
    assert world.submit(by=OWNER, jobname="new") == max(ids.values()) + 1
    world.queue_manager.set_jobs([{"jobid": ids["held"]}], {"user_hold": False})
    world.until(lambda: len(world.queue_manager.get_jobs([{"jobid": "*"}])) == 1)

    good = ("completed", "was-leased", "building", "queued", "held", "dependent", "array", "new")
    assert jobs(world, "state", "exit_status") == {
        **dict.fromkeys(good, ("done", 0)),
        "leased": ("done", 0),  # Its script died with the head, and was run again.
        "also-running": ("done", 255),
        "failed": ("done", 3),
        "running": ("done", 7),
        "deleted": ("done", 143),
        "doomed": ("dep_fail", None),
    }
    assert "the head node was restarted" in jobs(world, "reason")["also-running"][0]
    assert not {task.name for task in world.forker.started} & reports.keys()
    world.wait(5)  # The leased job may have been the last to end.
    assert (world.allocator.listing(), world.forker.reports) == ([], {})
    about_reservations = [] if old.name == "0.1.0" else [OWNER]
    assert sorted(letter["To"] for letter in world.mailbox) == ["ann", "ann", *about_reservations]
    assert world.scripts.calls[0][1]["COBALT_JOBID"] == str(ids["deleted"])
    records = "".join(path.read_text() for path in world.folder.glob("accounting/*"))
    assert f";D;{ids['deleted']};" in records

    valid, revoked = (world.locator.check_token(digest_of(token)) for token in old_state.TOKENS)
    assert (valid["user"], revoked["user"]) == (OWNER, None)
    world.until(lambda: not world.quarantined())
    (course,) = world.scheduler.get_reservations([{"name": "course", "start": "*"}])
    (later,) = world.scheduler.set_reservations([course], {"defer": True})
    assert later["start"] - course["start"] == pytest.approx(7 * 86400)


def test_the_backup_is_restored_and_work_goes_on(old, world, monkeypatch):
    monkeypatch.setattr(restore.Account, "become", lambda account: None)
    settings = Settings(state_dir=world.folder)
    amended = restore.restore(settings, old / "backup.tar.gz", 100, kill_jobs=False).amendments
    resume(world, old, {})
    world.system.nodes_up(amended.nodes.taken_down)
    world.scheduler.enable()
    world.queue_manager.set_jobs([{"jobid": jobid} for jobid in amended.held], {"user_hold": False})
    world.reach(jobs(world, "jobid")["array"][0], "done")
    ends = jobs(world, "exit_status")
    assert [ends[name] for name in ("failed", "running", "array")] == [(3,), (255,), (0,)]
    assert world.submit() == amended.next_job_id
    names = {one["name"] for one in world.scheduler.get_reservations([{"name": "*"}])}
    assert names == {"course", "repair"} | (set() if old.name == "0.1.0" else {"own"})


def test_the_settings_mean_what_they_did(old):
    expected = json.loads((old / "settings.json").read_text())
    if old.name == "0.1.0":  # The default is still 3, and now 17 on a BMC that refuses 3.
        expected["system"]["power"]["bmc"]["cipher_suite"] = None
    assert part_of(old_state.meaning(old / "cobaltlike.yaml"), expected) == expected


def test_an_interrupted_sweep_does_only_what_is_left(old, world, monkeypatch):
    bench = old_state.sweep_bench(world, monkeypatch)
    shutil.copytree(old / "sweep", bench.folder, dirs_exist_ok=True)
    report = Sweep(bench.file).status()
    assert [one.state for one in report.combinations] == ["done", "failed", "failed", "pending"]
    assert report.warnings == ()
    report = Sweep(bench.file).run()
    assert [one.state for one in report.combinations] == ["done", "failed", "failed", "done"]
    assert bench.started == [{"size": "4"}]
    assert Sweep(bench.file).run().ok
    assert bench.started == [{"size": size} for size in "423"]


@pytest.fixture
def bench(old, world, monkeypatch):
    bench = old_state.sweep_bench(world, monkeypatch)
    shutil.copytree(old / "sweep", bench.folder, dirs_exist_ok=True)
    return bench


@pytest.mark.parametrize(
    ("name", "before", "after", "steps"),
    [
        ("test.yaml", "retries: 0", "retries: 0\nnodes: 1\nwalltime: 30", []),
        ("test.yaml", "retries: 0", "retries: 0\nattrs: {power: rack}", ["make", "work"]),
        ("test.yaml", "$size", "-v $size", ["work"]),
        ("input.txt", "1 2 3", "3 2 1", ["make", "work"]),
    ],
)
@pytest.mark.parametrize("is_resumed_first", [False, True])
def test_an_old_result_is_redone_if_it_is_stale(
    bench, is_resumed_first, name, before, after, steps
):
    if is_resumed_first:
        Sweep(bench.file).run()
    file = bench.folder / name
    file.write_text(file.read_text().replace(before, after))
    assert Sweep(bench.file).status().combinations[0].state == ("pending" if steps else "done")
    Sweep(bench.file).run()
    assert [step for parameters, step in bench.steps if parameters == {"size": "1"}] == steps


def test_old_results_without_their_records_get_the_setup_of_the_next_run(bench):
    shutil.rmtree(bench.folder / ".sizes.sweep")
    assert Sweep(bench.file).run().ok and {"size": "1"} not in bench.started
    bench.file.write_text(bench.file.read_text() + "attrs: {power: rack}\n")
    assert Sweep(bench.file).status().counts == {"pending": 4}


@pytest.mark.parametrize(("age_s", "state"), [(60, "done"), (-60, "pending")])
def test_a_large_input_known_only_by_its_size_counts_if_older_than_the_result(
    world, monkeypatch, age_s, state
):
    bench = old_state.sweep_bench(world, monkeypatch)
    shutil.copytree(old_state.FIXTURES / "0.1.0/sweep", bench.folder, dirs_exist_ok=True)
    (large := bench.folder / "input.txt").write_bytes(bytes(16 * 2**20 + 1))
    receipt = bench.folder / "results/sizes/size=1/.sweep/make.json"
    # The digest is the one that 0.1.0 gives this step with an input of this size.
    receipt.write_text(receipt.read_text().replace("9a8e6b96da3fdfa6", "fc0d3f9a8183784a"))
    os.utime(large, (0, receipt.stat().st_mtime - age_s))
    assert Sweep(bench.file).status().combinations[0].state == state
