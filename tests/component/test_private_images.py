"""No reply that another user can get names a private image."""

import inspect
import json

import pytest
from support import calls
from support.reserving import Reserver, allowing
from support.world import ADMIN, DAEMONS, Life, Wire

from cobaltlike.component.auth.identity import Role
from cobaltlike.component.rpc.decorators import marked
from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.metrics import Metrics
from cobaltlike.faults import Fault
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.timing.waiting import SLICE

NAME = "zq-planted"


@pytest.fixture
def world(make_world):
    world = make_world(nodes=6, settings="agent: {}", scheduler=allowing())
    world.image_store.add(NAME)
    world.image_store.shared.add(world.image_store.add("debian").name)
    return world


def plant(world):
    """Puts the image wherever a user or an admin can. Returns the jobs."""
    world.agents.failures[f"{NAME}@1", "write"] = "image", "its digest is wrong"
    jobids = [world.submit(kernel=NAME)]
    assert NAME in world.reach(jobids[-1], "done")["reason"]
    world.agents.failures.clear()
    jobids.append(world.submit(kernel=NAME))
    world.reach(jobids[-1], "done")
    roles = [{"name": "a", "nodes": 1, "kernel": NAME}, {"name": "b", "nodes": 1}]
    jobids.append(world.submit(2, seconds=1000, kernel="debian", roles=roles))
    world.reach(jobids[-1], "running")
    Reserver(world, "alice").reserve("own", 1, at=600, kernel=NAME)
    window = {"start": world.clock.seconds() + 86400, "duration": 600, "nodecount": 1}
    world.scheduler.add_reservations(
        [{"name": "class", "users": "alice", "kernel": NAME, **window}]
    )
    world.queue_manager.add_queues([{"name": "q", "kernel": NAME}])
    jobids.append(world.submit(kernel=NAME))
    world.reach(jobids[-1], "starting")
    jobids += [world.submit(6, kernel=NAME), world.submit(kernel=NAME, user_hold=True)]
    jobids.append(world.submit(user_hold=True, notify="alice@example.org"))
    world.wait(5)
    return jobids


def replies(world, user, jobids):
    """For each method that is open to users, what it answers or why it refuses."""
    for daemon in DAEMONS:
        for name, (method, marks) in marked(world.lives[daemon].component).items():
            if marks.role is Role.USER:
                for arguments in _arguments(daemon, name, method, marks.view, jobids):
                    try:
                        reply = getattr(world.called_by(user, daemon), name)(*arguments)
                    except Fault as fault:
                        reply = str(fault)
                    yield name, json.dumps(reply)


def _arguments(daemon, name, method, view, jobids):
    first = next(iter(inspect.signature(method).parameters), None)
    if name == "get_job_columns" or (view and name.startswith("get_")):
        return [([dict.fromkeys((view or JOBS).fields, "*")],)]
    if name == "get_reservations":
        return [([{"name": "*", "kernel": "*"}],)]
    sound = calls.CALLS[daemon].get(name, ())
    if first == "jobid":
        return [(jobid, *sound[1:]) for jobid in jobids]
    return {
        "get_changes": [()],
        "get_timelines": [(jobids,)],
        "get_node_history": [(f"n{number}",) for number in range(1, 7)],
        "get_usage": [(0, 2e9, ["image"])],
        "validate_job": [({"nodecount": 1, "time": 5, "kernel": NAME[:-1] + "x"},)],
    }.get(name, [sound])


def test_only_the_owner_is_told_the_name(world):
    jobids = plant(world)
    for secret in (NAME, world.image_store.images[f"{NAME}@1"].digest, "alice@example.org"):
        assert [name for name, text in replies(world, "bob", jobids) if secret in text] == []
    hiding = {name for name, text in replies(world, "bob", jobids) if "(private)" in text}
    assert hiding >= {
        *("get_jobs", "get_job_columns", "get_history", "get_timelines", "get_usage", "get_queues"),
        *("get_resources", "get_process_groups", "get_node_history"),
        *("get_reservations", "get_changes"),
    }
    assert "get_images" not in hiding
    shown = [(name, text) for name, text in replies(world, "alice", jobids) if name in hiding]
    assert {name for name, text in shown if NAME in text} == hiding
    assert not any("(private)" in text for _, text in shown)


@pytest.mark.parametrize("version", ["", "@1"])
def test_a_right_guess_gets_the_same_answers_as_a_wrong_one(world, version):
    world.reach(world.submit(kernel=NAME, seconds=1000), "running")
    Reserver(world, "alice").reserve("own", 1, at=600, kernel=NAME)
    jobid = world.submit(by="bob", kernel="debian", seconds=1000)
    held = world.submit(by="bob", user_hold=True)
    world.reach(jobid, "running")
    window = {"name": "b", "start": world.clock.seconds() + 9000, "duration": 600, "nodecount": 1}

    def answers(name):
        image = {"kernel": name + version}
        for daemon, method, *arguments in [
            ("queue-manager", "add_jobs", [world.spec(**image)]),
            ("queue-manager", "add_jobs", [world.spec(roles=[{"name": "a", "nodes": 1, **image}])]),
            ("queue-manager", "set_jobs", [{"jobid": held}], image),
            *(("queue-manager", m, [{"jobid": "*", **image}]) for m in ("get_jobs", "del_jobs")),
            ("queue-manager", "get_history", [image]),
            ("queue-manager", "get_job_columns", [image]),
            ("scheduler", "add_reservations", [window | image]),
            ("scheduler", "get_reservations", [image]),
            ("system", "validate_job", {"nodecount": 1, "time": 5, **image}),
            ("system", "get_resources", [{"image": name + version}]),
            ("system", "get_process_groups", [image]),
        ]:
            try:
                reply = getattr(world.called_by("bob", daemon), method)(*arguments)
            except Fault as fault:
                reply = str(fault)
                assert "has no method" not in reply
            yield method, json.dumps(reply).replace(name, "NAME")

    assert list(answers(NAME)) == list(answers("zq-missing"))


@pytest.mark.parametrize("image", [NAME, f"{NAME}@1"])
def test_a_refusal_does_not_name_the_private_image_of_a_queue(world, image):
    world.queue_manager.set_queues([{"name": "default"}], {"kernel": image})
    with pytest.raises(Fault, match="the image of queue 'default' is not shared with you") as error:
        world.submit(by="bob")
    assert NAME not in str(error.value)
    assert world.submit(by="bob", kernel="debian") < world.submit(by="alice")


def test_no_other_refusal_names_a_private_image(world, monkeypatch):
    def refuse(specs):
        raise Fault(f"{NAME}@1 is in the way", hint="debian@1 is not")

    monkeypatch.setattr(world.lives["system"].component._parts.inventory, "select", refuse)
    with pytest.raises(Fault, match=r"^\(private\) is in the way: debian@1 is not$"):
        world.called_by("bob", "system").get_resources([{"name": "*"}])


def test_users_see_their_own_images_when_all_has_restarted_but_the_store(world):
    world.reach(world.submit(kernel=world.image_store.add("earlier").name), "done")
    world.reach(world.submit(kernel=NAME, seconds=1000), "running")
    Reserver(world, "alice").reserve("own", 1, at=600, kernel=NAME)
    world.image_store.down = True
    for daemon in DAEMONS:
        world.restart(daemon)

    def seen_by(user):
        for daemon, method in [
            ("queue-manager", "get_history"),
            ("queue-manager", "get_jobs"),
            ("scheduler", "get_reservations"),
            ("system", "get_process_groups"),
        ]:
            rows = getattr(world.called_by(user, daemon), method)([{"kernel": "*"}])
            yield from sorted(row["kernel"] for row in rows)

    assert list(seen_by("alice")) == ["earlier@1", *[f"{NAME}@1"] * 3]
    assert list(seen_by("bob")) == ["(private)"] * 4


def kernels(world, user):
    return [job["kernel"] for job in world.called_by(user).get_jobs([{"kernel": "*"}])]


def test_sharing_shows_the_name_at_once_and_admins_always_see_it(world):
    for image in (NAME, "debian", "experimental"):
        world.submit(kernel=image, user_hold=True)
    named = [f"{NAME}@1", "debian@1", "experimental"]
    assert (kernels(world, "bob"), kernels(world, ADMIN)) == (["(private)", *named[1:]], named)
    world.image_store.shared.add(NAME)
    assert kernels(world, "bob") == named


def test_while_the_store_is_away_earlier_answers_hold_and_the_rest_is_hidden(world):
    for image in (NAME, "experimental"):
        world.submit(kernel=image, user_hold=True)
    kernels(world, "alice")
    world.image_store.down = True
    assert kernels(world, "alice") == [f"{NAME}@1", "experimental"]
    assert kernels(world, "bob") == ["(private)", "experimental"]


def test_a_long_listing_is_hidden_in_every_slice(world):
    world.submit(kernel=NAME, user_hold=True, array=f"1-{SLICE + 1}")
    assert kernels(world, "bob") == ["(private)"] * (SLICE + 1)


def test_text_that_only_looks_like_an_image_is_left_alone(world):
    words = ["other@1", "root@10.0.0.1", f"{NAME}@10.0.0.1", f"my-{NAME}@1", NAME]
    jobid = world.submit(by="bob", args=words, user_hold=True)
    assert world.called_by("bob").get_jobs([{"jobid": jobid, "args": "*"}])[0]["args"] == words


def test_the_dashboard_knows_only_public_images_and_follows_sharing(world):
    life = Life(world.clock)
    dashboard = Dashboard(life, {name: Wire(world, name, origin=life) for name in DAEMONS})
    dashboard.start()

    def told():
        world.wait(10)
        return repr(vars(dashboard.view_model)) + Metrics(dashboard).text().decode()

    try:
        plant(world)
        assert NAME not in told() and "debian@1" in told()
        world.image_store.shared.add(NAME)
        assert NAME in told()
        world.image_store.shared.remove(NAME)
        assert NAME not in told()
    finally:
        life.alive = False
        dashboard.stop()
