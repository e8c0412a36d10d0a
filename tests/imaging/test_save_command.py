"""`cobaltlike images save`, with a real store."""

import os
from types import SimpleNamespace

import pytest
from support.agent_lab import AgentLab
from support.chroot_node import ChrootNode
from support.lab import eventually

from cobaltlike.cli.main import run
from cobaltlike.client import Cluster, _snapshot
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Code, Fault, Unavailable


@pytest.fixture(scope="module")
def lab():
    with AgentLab(nodes=2) as lab:
        yield lab


@pytest.fixture
def store(lab, monkeypatch):
    monkeypatch.setenv("COBALTLIKE_SERVER", lab.env["COBALTLIKE_SERVER"])
    return Connection("image-store")


@pytest.fixture
def job(tmp_path, program, store, monkeypatch):
    """Stands in for the system daemon. `meanwhile` is called once the node has been reached."""
    if os.geteuid():
        pytest.skip("only root can enter the node's folder")
    node = ChrootNode(tmp_path, program)
    job = SimpleNamespace(node=node, meanwhile=lambda facts: None, words=tmp_path / "words")
    (ssh := tmp_path / "noting").write_text(f'echo "$@" >{job.words}; exec {node.ssh} "$@"')
    keys = {"login_key": node.keys.login, "host_public": node.keys.host_public}

    def get_access(method, jobid):
        facts = {
            "run_keys": {"user": "ann", "hosts": [], **keys},
            "head": os.uname().nodename,
            "key": "first-run",
            "user": "ann",
            "env": {},
            "logins": [{"ssh": ["sh", str(ssh)], "port": 22, "login": "", "scratch": "/srv"}],
            "hosts": [["node01", "node01", 0]],
        }
        if job.words.exists():
            job.meanwhile(facts)
        return facts

    def connect(daemon, *details):
        system = SimpleNamespace(call=get_access)
        return system if daemon == "system" else Connection(daemon, *details)

    monkeypatch.setattr(_snapshot, "Connection", connect)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    yield job
    assert os.listdir(tmp_path / "scratch") == []


@pytest.fixture
def save(capsys):
    def run_it(*words):
        return run("images", "images", ["save", *map(str, words)]), *capsys.readouterr()

    return run_it


def versions(store, name):
    return [image["version"] for image in store.call("get_managed_images") if image["name"] == name]


def test_each_save_is_a_private_version_and_says_what_is_left_out(job, store, save):
    job.node.add({"opt/key": job.node.keys.login, "srv/cobaltlike.x/key": job.node.keys.login})
    status, out, err = save(1, "node01", "mine")
    assert (status, out) == (0, "mine@1\n")
    assert "warning: node01: /opt/key is left out for holding a private key of this run\n" in err
    assert "/srv" not in err
    assert " -l root " in job.words.read_text()
    job.node.add({"opt/tool": "new"})
    with pytest.warns(UserWarning) as warned:
        assert _snapshot.save_image(1, "node01", "mine") == "mine@2"
    assert "/opt/key is left out" in str(warned[0].message)
    assert not any(store.call("check_image_name", "mine").values())


def test_a_name_that_is_shared_with_a_project_needs_the_flag(lab, job, store, save):
    assert save(1, "node01", "groups")[0] == 0
    lab.queue_manager.add_project("optics", {"members": ["root"]})
    store.call("share_image", "groups", {"projects": ["optics"]})
    assert "groups is shared with project optics" in save(1, "node01", "groups")[2]
    lab.queue_manager.del_project("optics")


def test_a_shared_name_needs_the_flag_even_if_it_is_shared_meanwhile(job, store, save):
    assert save(1, "node01", "ours")[0] == 0
    job.node.add({"opt/secret": "new"})
    job.words.unlink()
    job.meanwhile = lambda _: store.call("share_image", "ours", {"users": ["bob"]})
    for is_reached in (True, False):
        status, _, err = save(1, "node01", "ours")
        assert (status, job.words.exists(), versions(store, "ours")) == (1, is_reached, [1])
        assert "ours is shared with bob" in err
        job.words.unlink(missing_ok=True)
    assert save(1, "node01", "ours", "--shared")[:2] == (0, "ours@2\n")


def test_a_name_that_cannot_be_had_is_refused_before_the_node_is_read(job, save):
    assert "one of the site's boot entries" in save(1, "node01", "default")[2]
    assert not job.words.exists()


def _raise(fault):
    raise fault


@pytest.mark.parametrize(
    "change",
    [
        lambda _: _raise(Fault("job 1 is not running", Code.JOB)),
        lambda facts: facts.update(key="second-run"),
    ],
)
def test_a_job_that_ends_adds_nothing(job, store, save, change):
    job.meanwhile = change
    status, _, err = save(1, "node01", "ended")
    assert (status, versions(store, "ended")) == (1, [])
    assert "job 1 ended before its node was saved" in err


def test_a_system_daemon_that_is_away_does_not_stop_it(job, save):
    job.meanwhile = lambda _: _raise(Unavailable("system is not running"))
    assert save(1, "node01", "patient")[:2] == (0, "patient@1\n")


def test_a_broken_stream_adds_nothing(job, store, save):
    job.node.wrap_tar('/bin/real/tar "$@" | head -c 30000')
    status, _, err = save(1, "node01", "cut")
    assert (status, versions(store, "cut")) == (1, [])
    assert "node01 was not saved: it is cut short" in err


@pytest.mark.parametrize(
    ("image", "words"), [("default", "does not run a managed image"), ("own", "is simulated")]
)
def test_the_nodes_of_the_simulated_lab_are_refused(lab, store, save, monkeypatch, image, words):
    monkeypatch.setattr(_snapshot, "snapshot", lambda *_: pytest.fail("it would read this host"))
    if image == "own":
        lab.add_image(image)
    jobid = lab.submit("sleep 600", kernel=image)
    eventually(lambda: lab.job(jobid)["state"] == "running")
    (node,) = lab.job(jobid)["location"]
    assert words in save(jobid, node, "never")[2]
    assert f"job {jobid} has no node 'other'" in save(jobid, "other", "never")[2]
    assert "job 999 is not running" in save(999, node, "never")[2]
    lab.run("qdel", jobid)


def test_an_allocation_names_its_first_host_unless_told_another(lab, store, monkeypatch):
    monkeypatch.setattr(_snapshot, "snapshot", lambda *_: pytest.fail("it would read this host"))
    lab.add_image("held")
    with Cluster().allocate(2, image="held") as nodes:
        for host, meant in zip((None, nodes.hosts[1]), nodes.hosts, strict=True):
            with pytest.raises(Fault, match=f"{meant} is simulated"):
                nodes.save_image("never", host)
