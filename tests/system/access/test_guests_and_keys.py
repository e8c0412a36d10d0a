"""Who besides the owner's run key gets into a job."""

import base64
import pwd

import pytest
from msgspec.structs import replace
from support.fakes import finish

from cobaltlike.faults import Fault
from cobaltlike.system.access import guests

ANN, BOB, EVE = "daemon", "nobody", "bin"


def key(number, comment="laptop"):
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0 " + number.to_bytes(32)
    return f"ssh-ed25519 {base64.b64encode(blob).decode()} {comment}"


@pytest.fixture
def world(make_world):
    world = make_world(settings="agent: {}")
    world.image_store.add("debian", ANN)
    return world


def system(world, name):
    return world.called_by(name, "system")


def start(world):
    world.reach(jobid := world.submit(seconds=500, by=ANN, kernel="debian"), "running")
    return jobid


def own_keys_on(world, jobid):
    (node,) = world.job(jobid)["location"]
    return [t.access for t in world.agents.tasks[node] if t.access][-1].authorized_keys[1:]


def test_a_guest_gets_the_login_key_and_nothing_else(world):
    jobid = start(world)
    assert system(world, ANN).invite_to_job(jobid, [BOB, ANN]) == [BOB]
    world.restart("system")
    assert system(world, BOB).get_access(jobid) == system(world, ANN).get_access(jobid)
    for refused in (
        lambda: system(world, EVE).get_access(jobid),
        lambda: system(world, BOB).invite_to_job(jobid, [EVE]),
        lambda: system(world, BOB).set_job_power(jobid, ["n1"], "off"),
        lambda: system(world, BOB).reimage_job_nodes(jobid, ["n1"]),
    ):
        with pytest.raises(Fault, match="permission denied"):
            refused()
    assert system(world, ANN).invite_to_job(jobid, [BOB], True) == []
    with pytest.raises(Fault, match="permission denied"):
        system(world, BOB).get_access(jobid)


def test_a_mistyped_guest_is_refused(world):
    jobid = start(world)
    with pytest.raises(Fault, match="there is no user 'nobdy'"):
        system(world, ANN).invite_to_job(jobid, [BOB, "nobdy"])
    with pytest.raises(Fault, match="'nobody' is not a guest"):
        system(world, ANN).invite_to_job(jobid, [BOB], True)


@pytest.mark.limit("Guests of a job", "system.access.guests.MAX_GUESTS")
def test_a_job_has_only_so_many_guests(world, monkeypatch):
    monkeypatch.setattr(guests, "MAX_GUESTS", 1)
    jobid = start(world)
    assert system(world, ANN).invite_to_job(jobid, [BOB]) == [BOB]
    with pytest.raises(Fault, match="at most 1 guests"):
        system(world, ANN).invite_to_job(jobid, [EVE])


def test_a_users_own_keys_reach_only_their_own_later_jobs(world):
    system(world, BOB).add_public_keys([key(9)])
    first, second = system(world, ANN).add_public_keys([key(1), key(2), key(1, "again")])
    world.restart("system")
    assert own_keys_on(world, start(world)) == (key(1, "again"), key(2))
    assert system(world, ANN).remove_public_keys([first["fingerprint"]]) == [second]
    assert own_keys_on(world, start(world)) == (key(2),)
    with pytest.raises(Fault, match="you have no key"):
        system(world, BOB).remove_public_keys([second["fingerprint"]])


def test_a_later_account_of_the_same_name_inherits_no_key(world):
    system(world, ANN).add_public_keys([key(1)])
    db = world.lives["system"].component._parts.db
    earlier = replace(db.user_keys[ANN], uid=pwd.getpwnam(ANN).pw_uid + 1)
    finish(world.clock, db.write(lambda: db.user_keys.put(ANN, earlier)))
    assert system(world, ANN).get_public_keys() == []
    assert own_keys_on(world, start(world)) == ()


@pytest.mark.limit("A user's own SSH keys", "system.access.user_keys.MAX_KEYS")
def test_a_user_has_at_most_20_keys(world):
    assert len(system(world, ANN).add_public_keys([key(n) for n in range(20)])) == 20
    with pytest.raises(Fault, match="limit of 20 keys"):
        system(world, ANN).add_public_keys([key(20)])


@pytest.mark.limit("The line of an SSH key", "parsing.public_keys.MAX_KEY_LINE")
def test_a_key_has_at_most_4096_characters(world):
    assert system(world, ANN).add_public_keys([key(1).ljust(4096, "x")])
    with pytest.raises(Fault, match="limit of 4096 characters"):
        system(world, ANN).add_public_keys([key(1).ljust(4097, "x")])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("-----BEGIN OPENSSH PRIVATE KEY-----", "this is a private key"),
        ("---- BEGIN SSH2 PUBLIC KEY ----", "ssh-keygen -i"),
        (f'command="sh" {key(1)}', "is not a type of key"),
        (f"{key(1)}\n{key(2)}", "on one line"),
        (key(1)[:-15], "damaged or cut short"),
        (key(1).replace("ssh-ed25519", "ssh-rsa"), "damaged or cut short"),
        ("", "is not a type of key"),
    ],
)
def test_what_is_no_public_key_is_refused_by_cause(world, line, problem):
    with pytest.raises(Fault, match=problem):
        system(world, ANN).add_public_keys([key(3), line])
    assert system(world, ANN).get_public_keys() == []


def test_a_requeued_job_says_that_its_invitations_are_over(world):
    world.reach(jobid := world.submit(seconds=999, by=ANN, kernel="debian"), "running")
    system(world, ANN).invite_to_job(jobid, [BOB])
    world.forker.lose_shepherds()
    world.restart("system")
    world.until(lambda: world.timeline(jobid).count("the script started") == 2)
    news = f"the invitation of {BOB} ends with this run"
    assert news in world.timeline(jobid) and news in world.forker.notes
    assert system(world, ANN).invite_to_job(jobid, []) == []


def test_a_command_on_the_node_of_an_array_s_job_knows_its_index(world):
    world.reach(jobid := world.submit(by=ANN, array="4-5", envs={"OWN": "1"}), "running")
    env = system(world, ANN).get_access(jobid)["env"]
    assert (env["COBALT_ARRAY_INDEX"], "OWN" in env) == ("4", False)
