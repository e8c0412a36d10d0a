"""Two real accounts, told apart by the kernel."""

import os
import pwd
import socket
import xmlrpc.client

import pytest
from support.agent_lab import being

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

ANN, BOB = "daemon", "nobody"


@pytest.fixture
def homes(lab):
    lab.queue_manager.ping()  # Loads, as root, whatever a call needs.
    homes = {name: lab.root / name for name in (ANN, BOB)}
    for name, home in homes.items():
        home.mkdir(0o700, exist_ok=True)
        os.chown(home, pwd.getpwnam(name).pw_uid, -1)
    return homes


def test_a_job_runs_with_its_users_rights_alone(lab, homes):
    with being(ANN):
        body = "id -un; id -G; read -r _ _ _ shepherd _ </proc/$PPID/stat; kill -0 $shepherd"
        jobid = lab.submit(body, outputdir=str(homes[ANN]))
    assert lab.reach(jobid)["exit_status"] == 1
    ann = pwd.getpwnam(ANN)
    assert (homes[ANN] / f"{jobid}.output").read_text() == f"{ANN}\n{ann.pw_gid}\n"
    assert {path.stat().st_uid for path in homes[ANN].glob(f"{jobid}.*")} == {ann.pw_uid}


@pytest.mark.parametrize(("owner", "other"), [(ANN, BOB), (BOB, ANN)])
def test_neither_can_act_as_or_on_the_other(lab, homes, owner, other):
    with being(owner):
        running = lab.submit("sleep 100", outputdir=str(homes[owner]), envs={"TOKEN": "s3cret"})
        held = lab.submit(user_hold=True)
    lab.reach(running, "running")
    jobs, system = lab.queue_manager, lab.system
    group = {"user": owner, "location": ["node04"], "executable": "/bin/id"}
    with being(other):
        for attempt in (
            lambda: lab.submit(user=owner),
            lambda: system.add_process_groups([group]),
            lambda: jobs.del_jobs([{"jobid": running}]),
            lambda: jobs.del_jobs([{"jobid": running}], True, owner),
            lambda: system.signal_process_groups([{}], "SIGKILL"),
            lambda: jobs.set_jobs([{"jobid": held}], {"user_hold": False}),
        ):
            with pytest.raises(xmlrpc.client.Fault, match="permission denied"):
                attempt()
        assert jobs.del_jobs([{}]) == []
        seen = [jobs.get_jobs([{"envs": "*"}]), system.get_process_groups([{"env": "*"}])]
        assert "s3cret" not in str([seen, jobs.get_changes(), system.get_changes()])
        with pytest.raises(PermissionError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(lab.folder / "run/forker.sock"))
        for log in ("log/system.log", "rack.log"):
            with pytest.raises(PermissionError):
                (lab.folder / log).read_text()
    for path in (path for path in lab.folder.rglob("*") if path.is_file()):
        assert b"s3cret" not in path.read_bytes() or not path.stat().st_mode & 0o077
    with being(owner):
        assert "s3cret" in str(jobs.get_jobs([{"envs": "*"}]))
        assert len(jobs.del_jobs([{}])) == 2
    lab.reach(running)


@pytest.mark.parametrize("key", ["outputpath", "errorpath", "cobalt_log_file", "inputfile"])
def test_a_path_reaches_only_where_its_user_could(lab, homes, key):
    (private := homes[ANN] / "private").write_text("ann's")
    (link := homes[BOB] / f"link-{key}").symlink_to(private)
    with being(BOB):
        paths = (private, link, homes[ANN] / "new")
        jobids = [
            lab.submit("cat; echo x >&2", outputdir=str(homes[BOB]), **{key: str(p)}) for p in paths
        ]
    for job in map(lab.reach, jobids):
        assert key == "cobalt_log_file" or job["reason"].endswith("Permission denied")
    assert (private.read_text(), paths[2].exists()) == ("ann's", False)
    assert not any("ann's" in path.read_text() for path in homes[BOB].glob("*.output"))
