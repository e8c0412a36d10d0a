from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.fakes import BOOT_S, BUILD_S

from cobaltlike.faults import Fault
from cobaltlike.scheduler.reservations import overlap

HOUR = 3600


def reserve(world, name="r", in_s=HOUR, duration=HOUR, **fields):
    spec = {"name": name, "start": world.clock.seconds() + in_s, "duration": duration, **fields}
    where = {} if "nodecount" in fields else {"partitions": "n1:n2"}
    world.scheduler.add_reservations([where | spec])
    return spec["start"]


def shown(world, name="r"):
    fields = dict.fromkeys(["start", "partitions", "active", "res_id"], "*")
    return next(iter(world.scheduler.get_reservations([{"name": name, **fields}])), None)


def queues(world):
    return {
        q["name"]: q["state"] for q in world.queue_manager.get_queues([{"name": "*", "state": "*"}])
    }


def test_its_jobs_run_in_it_and_others_keep_out(world):
    start = reserve(world, users="alice")
    inside = world.submit(2, queue="R.r")
    short, long = world.submit(4, walltime=50), world.submit(4, walltime=70)
    with pytest.raises(Fault, match="bob is not among the users"):
        world.submit(queue="R.r", by="bob")
    assert world.job(short)["state"] == "starting"
    job = world.reach(inside, "done")
    assert (job["location"], float(job["starttime"]) >= start) == (["n1", "n2"], True)
    assert world.forker.started[-1].env["COBALT_RESID"] == "1"
    assert world.reach(long, "starting")["events"][1]["time"] == start + HOUR


def test_its_queue_dies_with_it_and_goes_once_it_is_empty(world):
    reserve(world, in_s=0)
    world.system.nodes_down(["n1"])
    jobid = world.submit(2, queue="R.r")
    world.wait(HOUR + 1)
    assert (shown(world), queues(world)["R.r"]) == (None, "dead")
    assert "reservation r is over" in world.scheduler.explain_job(jobid)["reason"]
    world.queue_manager.del_jobs([{"jobid": jobid}])
    assert list(queues(world)) == ["default"]


def test_an_overlap_is_refused_and_names_the_clash(world):
    reserve(world, "weekly", cycle=7 * 24 * HOUR)
    reserve(world, "next", in_s=2 * HOUR)
    reserve(world, "aside", partitions="n3")
    with pytest.raises(
        Fault, match="'late' would overlap reservation 'weekly' on n2 at 2027-"
    ) as caught:
        reserve(world, "late", in_s=(70 * 24 + 1.5) * HOUR, partitions="n2:n4")
    assert (caught.value.code, shown(world, "late")) == (1000, None)
    with pytest.raises(Fault, match="overlap reservation 'weekly'"):
        reserve(world, "daily", in_s=(3 * 24 + 1) * HOUR, cycle=24 * HOUR)
    with pytest.raises(Fault, match=r"only 1 in service can be had; .* 'weekly', 'aside'"):
        reserve(world, "two", nodecount=2)
    with pytest.raises(Fault, match="overlap reservation 'next'"):
        world.scheduler.set_reservations([{"name": "weekly"}], {"duration": HOUR + 1})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "taken"}, "a reservation named 'taken' already exists"),
        ({"partitions": "n9"}, "there is no node n9"),
        ({"partitions": ""}, "name the nodes"),
        ({"duration": 0}, "a second or more"),
        ({"in_s": -2 * HOUR}, "would have ended already"),
        ({"cycle": 60}, "shorter than the duration"),
        ({"kernel": "experimentl"}, "did you mean 'experimental'"),
        ({"timezone": "Mars/Base"}, "is not a time zone"),
        ({"user": "ann"}, "did you mean 'users'"),
        ({"maintenance": True, "users": "ann"}, "maintenance runs no jobs"),
    ],
)
def test_a_wrong_reservation_is_refused(world, fields, message):
    reserve(world, "taken", partitions="n4")
    with pytest.raises(Fault, match=message):
        reserve(world, **fields)
    assert list(queues(world)) == ["R.taken", "default"]


def test_a_recurrence_that_would_meet_a_change_of_the_clocks_is_refused(world):
    night = datetime(2027, 2, 1, 2, 30, tzinfo=ZoneInfo("Europe/Stockholm")).timestamp()
    fields = {"start": night, "timezone": "Europe/Stockholm"}
    with pytest.raises(Fault, match="2027-03-28 02:30 in Europe/Stockholm does not exist"):
        reserve(world, cycle=24 * HOUR, **fields)
    reserve(world, cycle=7 * 24 * HOUR, **fields)  # Mondays.


def test_a_recurring_one_moves_on_outlasts_a_restart_and_its_users_may_skip_a_window(world):
    start = reserve(world, in_s=100, duration=100, cycle=1000, users="alice")
    world.restart("scheduler", after_s=1150)
    assert (shown(world)["start"], shown(world)["active"]) == (start + 1000, True)
    world.called_by("alice", "scheduler").set_reservations([{"name": "r"}], {"defer": True})
    assert (shown(world)["start"], queues(world)["R.r"]) == (start + 2000, "running")
    for user, method, arguments in [
        ("alice", "set_reservations", [{"duration": 200}]),
        ("alice", "del_reservations", []),
        ("bob", "set_reservations", [{"defer": True}]),
    ]:
        with pytest.raises(Fault, match="permission denied"):
            getattr(world.called_by(user, "scheduler"), method)([{"name": "r"}], *arguments)


def test_a_job_longer_than_every_gap_blocks_nobody_and_is_told(world):
    reserve(world, in_s=1500, duration=100, cycle=1500)
    endless, other = world.submit(4, walltime=30), world.submit(4)
    assert world.job(other)["state"] == "starting"
    assert (
        "no gap between reservations is as long (r)"
        in world.scheduler.explain_job(endless)["reason"]
    )


def test_a_sick_node_is_replaced_only_where_the_reservation_is_by_count(make_world):
    world = make_world(nodes=2)
    world.add_nodes(["g1", "g2", "g3"], gpu="yes")
    reserve(world, nodecount=2, attrs={"gpu": "yes"})
    reserve(world, "named", partitions="n1")
    world.system.nodes_down(["g1", "n1"])
    assert [shown(world, name)["partitions"] for name in ("r", "named")] == ["g2:g3", "n1"]
    warning = "Warning: reservation 'named' has nodes that are out of service: n1\n"
    assert world.scheduler.check_reservations() == warning


def test_by_count_takes_nodes_that_are_free_in_time_and_by_name_warns(world):
    jobid = world.submit(2, 5000, walltime=120)
    reserve(world, nodecount=2)
    assert (shown(world)["partitions"], world.scheduler.check_reservations()) == ("n3:n4", "")
    reserve(world, "named", partitions="n1")
    assert f"job {jobid} may run into reservation 'named'" in world.scheduler.check_reservations()


@pytest.mark.first_case
@pytest.mark.parametrize("rebuild", ["always", "user-change", "image-change"])
def test_nodes_are_up_at_the_start_and_the_first_job_needs_no_build(make_world, rebuild):
    world = make_world(rebuild=rebuild, pool="idle_time: 10")
    start = reserve(world, kernel="experimental")
    world.wait(HOUR - 1)
    assert world.rack.up == {"n1", "n2"}
    job = world.reach(world.submit(2, queue="R.r"), "running")
    assert float(job["starttime"]) == start
    assert world.rack.story("n1") == ["on", "build-experimental", "boot-experimental"]
    world.reach(world.submit(2, queue="R.r", by="bob"), "done")
    assert world.rack.story("n1").count("build-experimental") == 1 + (rebuild != "image-change")


@pytest.mark.real
def test_a_node_that_fails_to_build_ahead_is_replaced(world):
    world.rack.faults["n1"] = "dead"
    reserve(world, nodecount=2, kernel="default")
    jobid = world.submit(2, queue="R.r")
    job = world.reach(jobid, "done", within_s=2 * HOUR)
    assert (job["location"], job["exit_status"], world.quarantined()) == (["n2", "n3"], 0, ["n1"])


def test_a_broken_image_costs_a_reservation_no_node_and_is_not_tried_for_ever(world):
    reserve(world, in_s=0, kernel="broken")
    world.wait(HOUR - 1)
    assert (world.quarantined(), world.rack.story("n1").count("on")) == ([], 2)


def test_released_nodes_that_were_built_ahead_go_off(world):
    reserve(world, in_s=0, kernel="default")
    world.wait(BUILD_S + BOOT_S + 700)
    world.scheduler.release_reservations([{"name": "r"}])
    assert not world.rack.on


def test_a_reserved_node_is_no_spare(world):
    reserve(world, in_s=600, partitions="n3:n4")
    world.rack.faults["n1"] = "power-ignored"
    assert world.reach(world.submit(), "done")["location"] == ["n2"]


@pytest.mark.real
def test_maintenance_has_no_queue_and_keeps_our_hands_off(world):
    world.rack.faults["n1"] = "dead"
    world.reach(world.submit(2), "done")
    reserve(world, in_s=0, duration=2 * HOUR, partitions="n1:n2:n3:n4", maintenance=True)
    jobid, story = world.submit(), list(world.rack.log)
    world.rack.on["n2"] = None
    world.wait(2 * HOUR - 1)
    assert (list(queues(world)), world.rack.log) == (["default"], story)
    assert "waits for maintenance r to end" in world.scheduler.explain_job(jobid)["reason"]


def test_ids_only_rise_unless_forced(world):
    world.scheduler.set_res_id(40)
    reserve(world)
    with pytest.raises(Fault, match="41 or more"):
        world.scheduler.set_res_id(40)
    world.scheduler.force_res_id(7)
    assert (shown(world)["res_id"], world.scheduler.get_next_res_id()) == (40, 7)


def test_a_sick_node_without_a_spare_is_weighed_again_only_when_one_may_have_come(
    world, monkeypatch
):
    reserve(world, nodecount=3, in_s=10 * HOUR, cycle=7 * 24 * HOUR)
    reserve(world, "rival", in_s=10 * HOUR, partitions="n4")
    world.system.nodes_down(["n1"])
    searches, choose_nodes = [], overlap.choose_nodes
    monkeypatch.setattr(overlap, "choose_nodes", lambda *a: searches.append(a) or choose_nodes(*a))
    world.reach(world.submit(), "done")
    assert (len(searches), shown(world)["partitions"]) == (0, "n1:n2:n3")
    world.scheduler.release_reservations([{"name": "rival"}])
    assert shown(world)["partitions"] == "n2:n3:n4"
    world.system.nodes_down(["n2"])
    world.add_nodes(["n5"])
    assert shown(world)["partitions"] == "n3:n4:n5"


def test_a_job_that_can_do_with_fewer_nodes_starts_in_a_smaller_reservation(world):
    reserve(world, in_s=0, partitions="n1:n2", queue="default")
    jobid = world.submit(4, attrs={"min_nodes": 2})
    assert world.reach(jobid, "running", 1000)["location"] == ["n1", "n2"]
