"""What a restore keeps of the time after its backup. The daemons run on a fake clock."""

import shutil
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support import fake_switch
from support.world import ADMIN, DAEMONS

from cobaltlike.admin import backups, restore
from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.faults import Fault
from cobaltlike.host.tokens import digest_of

LOCATOR = "service-location"
ALL = (*DAEMONS, LOCATOR)
NODES = ["n1", "n2", "n3", "n4"]


class Head:
    """A world's state folder, as an admin backs it up, loses it and restores it."""

    def __init__(self, world):
        self.world = world
        self.locator = world.called_by(ADMIN, LOCATOR)
        self.logs = world.folder / "accounting"

    def use_pools(self, **pools):
        world = self.world
        pools["default"] = world.settings.system.pool("default")
        world.settings = replace(world.settings, system=replace(world.settings.system, pools=pools))

    def back_up(self, name="backup"):
        backups.take(self._settings(), self.world.folder / name)
        self.world.wait(1)

    def lose(self, *daemons):
        self.world.close()
        for daemon in daemons:
            for path in self.world.folder.glob(f"{daemon}.db*"):
                path.unlink()

    def restore(self, name="backup", **options):
        self.world.close()
        done = restore.restore(self._settings(), self.world.folder / name, 100, False, **options)
        self.start()
        return done

    def start(self):
        for daemon in ALL:
            self.world.start(daemon)

    def statuses(self):
        self.world.wait(10)
        return {name: status for name, status, _ in self.world.system.get_node_status()}

    def reserve(self, name, nodes, **fields):
        window = {"start": self.world.clock.seconds(), "duration": 86400}
        self.world.scheduler.add_reservations(
            [{"name": name, "partitions": nodes, **window, **fields}]
        )

    def user_of(self, token):
        return self.locator.check_token(digest_of(token["token"]))["user"]

    def read_logs(self):
        return {path.name: path.read_text() for path in self.logs.iterdir()}

    def _settings(self):
        return replace(self.world.settings, state_dir=self.world.folder)


@pytest.fixture
def head(make_world, monkeypatch, request):
    world = make_world(daemons=ALL, settings=getattr(request, "param", ""))
    for module in (backups, restore):
        fake = SimpleNamespace(time=world.clock.seconds, strftime=time.strftime)
        monkeypatch.setattr(module, "time", fake)
    return Head(world)


@pytest.fixture
def world(head):
    return head.world


def test_nodes_that_were_taken_out_of_service_since_stay_out_and_are_not_switched(head, world):
    head.back_up()
    world.system.set_power(["n1", "n2", "n3"], "on")
    world.wait(10)
    world.system.nodes_down(["n1"], None, "holds results")
    world.system.set_attributes([{"name": "n2"}], {"state": "blocked"})
    world.system.remove_resources([{"name": "n3"}])
    head.restore()
    assert head.statuses() == {"n1": "down", "n2": "blocked", "n4": "idle"}
    assert world.node("n1")["reason"] == "taken down by root: holds results"
    assert world.reach(world.submit(), "done")["location"] == ["n4"]
    world.wait(1000)
    assert set(world.rack.on) == {"n1", "n2", "n3"}


def test_nodes_keep_their_later_wiring_pools_and_queues(head, world):
    head.use_pools(keep=Pool(Rebuild.NEVER))
    world.restart("system")
    head.back_up()
    changes = {"pool": "keep", "mac": "02:00:00:00:99:01", "power": "rack:other"}
    world.system.set_attributes([{"name": "n1"}], {"attributes": changes, "queue": "private"})
    world.add_nodes(["n5"])
    head.restore()
    assert world.node("n1")["attributes"].items() >= changes.items()
    assert world.system.get_queue_assignments() == {
        "default": ["n2", "n3", "n4", "n5"],
        "private": ["n1"],
    }


def test_later_reservations_hold_and_a_node_in_maintenance_is_not_switched(head, world):
    head.reserve("released", "n2")
    head.back_up()
    world.scheduler.release_reservations([{"name": "released"}])
    head.reserve("repair", "n1", maintenance=True)
    head.reserve("course", "n3")
    world.rack.on["n1"] = None
    head.restore()
    assert world.scheduler.get_reservations([{"name": "*"}]) == [
        {"name": "course"},
        {"name": "repair"},
    ]
    assert world.reach(world.submit(2), "done")["location"] == ["n2", "n4"]
    assert world.reach(world.submit(queue="R.course"), "done")["location"] == ["n3"]
    assert "n1" in world.rack.on


def test_scheduling_and_queues_that_were_stopped_since_stay_stopped(head, world):
    head.back_up()
    world.scheduler.disable()
    world.queue_manager.set_queues([{"name": "default"}], {"state": "stopped"})
    head.restore()
    assert world.scheduler.sched_status() is False
    assert world.queue_manager.get_queues([{"state": "*"}]) == [{"state": "stopped"}]


def damage_system(head):
    head.lose("system")
    (head.world.folder / "system.db").write_bytes(b"junk" * 1024)


def start_afresh(head):
    head.lose(*ALL)
    head.start()


@pytest.mark.first_case
@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(lambda head: head.lose(*ALL), id="all"),
        pytest.param(lambda head: head.lose("scheduler"), id="scheduler"),
        damage_system,
        start_afresh,
    ],
)
def test_without_the_later_state_nothing_is_switched_until_an_admin_says_so(head, world, loss):
    world.system.nodes_down(["n4"], None, "bad fan")
    head.reserve("course", "n3", kernel="experimental", start=world.clock.seconds() + 3000)
    head.back_up()
    world.rack.on["n1"] = None
    loss(head)
    restored = head.restore()
    world.wait(4000)
    assert (set(world.rack.on), list(world.links.glob("01-*"))) == ({"n1"}, [])
    assert head.statuses() == dict.fromkeys(NODES, "down")
    assert "restored from a backup" in world.node("n1")["reason"]
    assert "bad fan" in world.node("n4")["reason"]
    assert restored.amendments.nodes.taken_down == ["n1", "n2", "n3"]

    world.system.nodes_up(["n1", "n2"])
    world.until(lambda: not world.rack.on)
    jobid = world.submit()
    world.wait(1000)
    assert world.job(jobid)["state"] == "queued"
    world.scheduler.enable()
    assert world.reach(jobid, "done")["exit_status"] == 0


def test_the_state_from_an_older_backup_does_not_pass_for_a_later_one(head, world):
    head.back_up("monday")
    world.add_nodes(["n5"])
    head.back_up("tuesday")
    head.lose(*ALL)
    head.restore("monday")
    head.restore("tuesday")
    assert head.statuses() == dict.fromkeys([*NODES, "n5"], "down")

    world.system.nodes_up(["n5"])
    head.back_up("wednesday")
    for name in ("wednesday", "tuesday"):
        head.restore(name)
        assert head.statuses()["n5"] == "idle"


def test_a_backup_whose_pool_has_left_the_settings_is_refused(head, world):
    head.use_pools(keep=Pool(Rebuild.NEVER))
    world.restart("system")
    world.system.set_attributes([{"name": "n1"}], {"attributes": {"pool": "keep"}})
    head.back_up()
    head.lose(*ALL)
    head.use_pools(kept=Pool(Rebuild.NEVER))
    with pytest.raises(Fault, match="no pool 'keep', which is the pool of n1"):
        head.restore()
    assert not list(world.folder.glob("*.db"))


def test_a_job_that_goes_on_is_not_reimaged_again_and_its_disks_are_not_trusted(
    head, world, monkeypatch
):
    world.reach(jobid := world.submit(2, seconds=1000), "running")
    world.called_by("alice", "system").reimage_job_nodes(jobid, ["n2"], "experimental")
    head.back_up()
    world.until(lambda: world.node("n2")["phase"] == "ready")
    world.system.nodes_down(["n1"])
    spool = [SimpleNamespace(name=task.name) for task in world.forker.started]
    monkeypatch.setattr(restore, "spool_entries", lambda folder: spool)
    assert head.restore().amendments.continued == [jobid]
    assert world.node("n2")["phase"] == "failed"
    assert world.reach(jobid, "done")["exit_status"] == 0
    assert head.statuses()["n1"] == "down"
    assert {node["image"] for node in world.system.get_resources([{"image": "*"}])} == {None}


def test_tokens_stay_as_they_are_where_they_can_be_read(head):
    kept, revoked = (head.locator.add_token("nobody") for _ in range(2))
    head.back_up()
    head.locator.revoke_tokens([{"id": revoked["id"]}])
    later = head.locator.add_token("nobody")
    head.restore(trust_tokens=True)
    assert [*map(head.user_of, (kept, revoked, later))] == ["nobody", None, "nobody"]


def test_lost_tokens_come_back_only_when_an_admin_trusts_them(head):
    valid, revoked = (head.locator.add_token("nobody") for _ in range(2))
    head.locator.revoke_tokens([{"id": revoked["id"]}])
    head.back_up()
    head.lose(LOCATOR)
    assert head.restore().amendments.tokens_left_out == 1
    assert head.user_of(valid) is None
    head.restore(trust_tokens=True)
    assert [*map(head.user_of, (valid, revoked))] == ["nobody", None]


def test_lost_accounting_logs_come_back_with_each_record_once(head, world):
    world.reach(world.submit(), "done")
    world.wait(10)
    world.system.nodes_down(["n1"])  # Its record is still in the outbox.
    head.back_up()
    world.wait(10)
    before = head.read_logs()
    (first := min(head.logs.iterdir())).chmod(0o640)
    head.back_up("private")
    for name in ("backup", "private"):
        head.lose(*ALL)
        shutil.rmtree(head.logs)
        head.restore(name)
        world.wait(10)
        assert head.read_logs() == before
    assert first.stat().st_mode & 0o777 == 0o640


def test_a_restore_takes_no_line_out_of_an_accounting_log(head, world):
    world.wait(10)
    longer, begun_anew = head.logs / "20200101", head.logs / "20200102"
    for path in (longer, begun_anew):
        path.write_text("a\nb\n")
    head.back_up()
    longer.write_text("a\nb\nc\n")
    begun_anew.write_text("c\n")
    for _ in range(2):
        head.restore()
        assert [longer.read_text(), begun_anew.read_text()] == ["a\nb\nc\n"] * 2


@pytest.mark.parametrize("head", [fake_switch.settings()], indirect=True, ids=[""])
@pytest.mark.parametrize("lost", [(), ("system",)])
def test_no_port_stays_in_a_vlan_that_the_backup_does_not_know(head, world, lost):
    world.cable(["n1", "n2"])
    world.reach(world.submit(1, 5000, networks=["net"]), "running")
    head.back_up()
    world.cable(["n3"])
    world.reach(world.submit(2, 5000, networks=["net"]), "running")
    assert len(world.switch.members(101) or world.switch.members(102)) == 2
    world.switch.down = True
    head.lose(*lost)
    head.restore()
    world.system.nodes_up(NODES)
    world.wait(100)
    assert not fake_switch.stored(world, "n2").is_free
    world.switch.down = False
    world.wait(100)
    assert set(map(world.switch.states.get, ["p1", "p2", "p3"])) == {"none"}
    assert fake_switch.stored(world, "n2").is_free


def rules(world):
    projects = {one["name"]: one["members"] for one in world.queue_manager.get_projects()}
    (row,) = (one for one in world.queue_manager.get_quotas("*") if one["name"] == "nobody")
    return projects, row["nodes"]["limit"], round(row["node_hours"]["used"], 1)


def test_projects_quotas_and_charges_stay_as_they_were_last(head, world):
    world.queue_manager.add_project("optics", {"members": ["bin", "nobody"]})
    world.queue_manager.set_quotas(["nobody"], {"max_nodes": 4})
    waiting = world.submit(by="bin", user_hold=True)
    head.back_up()
    world.reach(world.submit(2, 900, by="nobody"), "done")
    world.queue_manager.set_project("optics", {"members": ["nobody"]})
    world.queue_manager.set_quotas(["nobody"], {"max_nodes": 1})
    head.restore()
    assert rules(world) == ({"optics": ["nobody"]}, 1, 0.5)
    world.queue_manager.set_jobs([{"jobid": waiting}], {"user_hold": False})
    world.wait(10)
    assert world.job(waiting)["state"] == "admin_hold"


@pytest.mark.parametrize("loss", ["gone", "begun anew", "from an earlier backup"])
def test_without_the_later_projects_and_quotas_the_backups_hold(head, world, loss):
    head.back_up("earlier")
    world.queue_manager.add_project("optics", {"members": ["nobody"]})
    world.queue_manager.set_quotas(["nobody"], {"max_nodes": 4})
    head.back_up()
    head.lose("queue-manager")
    if loss == "begun anew":
        head.start()
    elif loss == "from an earlier backup":
        head.restore("earlier")
    head.restore()
    assert rules(world) == ({"optics": ["nobody"]}, 4, 0)
