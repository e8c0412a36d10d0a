"""The site's trouble, with the real daemons and a full queue."""

import os
import signal
import time

import pytest
from support.lab import eventually

pytestmark = pytest.mark.real

POOL = "--set=system.pools.default"
SHORT = [f"{POOL}.{key}=4" for key in ("build_timeout", "boot_timeout", "lost_after")]


def statuses(lab):
    return {name: status for name, status, _ in lab.system.get_node_status()}


def fault(lab, nodes, ailment):
    lab.run("cobaltlike", "lab", "fault", lab.folder, nodes, ailment)


def take_boot_folder_away(lab):
    folder = lab.folder / "tftpboot" / "pxelinux.cfg"
    away = folder.rename(folder.with_name("away"))
    return lambda: away.rename(folder)


def stop_callbacks(lab):
    fault(lab, "node[01-08]", "no-callback")
    return lambda: fault(lab, "node[01-08]", "none")


def cut_off_the_rack(lab):
    os.kill(lab.pid("lab"), signal.SIGSTOP)  # Or it would start the rack again at once.
    os.kill(lab.pid("rack"), signal.SIGKILL)
    return lambda: os.kill(lab.pid("lab"), signal.SIGCONT)


@pytest.mark.parametrize(
    ("outage", "lasts_s", "cause"),
    [
        (take_boot_folder_away, 6, "is away"),
        (stop_callbacks, 20, "check the boot servers"),
        (cut_off_the_rack, 12, "the head cannot reach"),
    ],
)
def test_an_outage_fails_no_job_and_runs_none_twice(make_lab, outage, lasts_s, cause):
    lab = make_lab(*SHORT, nodes=8)
    mark = "echo $COBALT_JOBID >> runs"
    long = lab.submit(f"{mark}; until [ -e over ]; do sleep 0.2; done", nodes=2)
    lab.reach(long, "running")
    jobids = [lab.submit(f"{mark}; sleep 1", nodes=size) for size in (6, 6, 3, 3, 6, 6)]
    lab.reach(jobids[0], "running")
    mend, end = outage(lab), time.monotonic() + lasts_s
    try:
        eventually(lambda: cause in lab.run("cobaltlike", "status", check=False).stdout)
        assert cause in lab.run("cobaltlike", "why", jobids[-1]).stdout
        eventually(lambda: time.monotonic() > end)
        assert "quarantined" not in statuses(lab).values()
    finally:
        mend()
    for jobid in jobids:
        assert lab.reach(jobid)["outcome"] == "completed"
    (lab.work / "over").touch()
    assert lab.reach(long)["outcome"] == "completed"
    assert sorted(map(int, (lab.work / "runs").read_text().split())) == [long, *jobids]
    eventually(lambda: set(statuses(lab).values()) == {"idle"})
    eventually(lambda: lab.run("cobaltlike", "status", check=False).returncode == 0)


def test_a_broken_image_still_fails_its_job_and_a_dead_node_is_replaced(make_lab):
    lab = make_lab(*SHORT, nodes=8)
    assert lab.reach(lab.submit(nodes=8))["outcome"] == "completed"
    fault(lab, "node01", "dead")
    job = lab.reach(lab.submit(nodes=7))
    assert (job["outcome"], "node01" in job["location"]) == ("completed", False)
    job = lab.reach(lab.submit(nodes=6, kernel="broken"))
    assert job["reason"].startswith("image broken does not work")
    assert [name for name, one in statuses(lab).items() if one == "quarantined"] == ["node01"]
