"""The simulator replays standby and write-ahead."""

import json
from dataclasses import replace

import pytest

from cobaltlike.cli.lab.simulate import main
from cobaltlike.config.imaging import ALL_NODES, NodeShare
from cobaltlike.config.settings import SchedulerSettings
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.simulator import swf
from cobaltlike.simulator.replay import Replay
from cobaltlike.simulator.standby import DeploysFromStandby
from cobaltlike.simulator.testbed import Testbed as Machine

MACHINE = Machine(2, build_s=40, boot_s=30, firmware_s=200, standby=ALL_NODES)
COLD, ON_STANDBY, WRITTEN_AHEAD = 270, 70, 30


def job(submitted, image="a", size=1, run_s=1000):
    return swf.Entry(submitted, submitted, 0, run_s, size, run_s, image=image)


def replay(*jobs, **changes):
    return Replay(jobs, replace(MACHINE, **changes), SchedulerSettings()).run()


@pytest.mark.parametrize(
    ("second", "wait_s", "writes"),
    [
        (job(5000), WRITTEN_AHEAD, 2),
        (job(5000, "b"), ON_STANDBY, 3),
        (job(1370), 100 + ON_STANDBY, 2),  # Halfway through the firmware.
        (job(1490), 20 + WRITTEN_AHEAD, 2),  # Halfway through the write.
        (job(5000, size=2), COLD, 3),
        (job(100_000), COLD, 3),  # The site was quiet, and has powered down.
    ],
)
def test_a_job_waits_for_what_is_left_to_do(second, wait_s, writes):
    result = replay(job(0), second)
    assert (result.waits_s, result.build_node_s) == ([COLD, wait_s], 40 * writes)
    assert result.jobs_without_write == (wait_s == WRITTEN_AHEAD)


@pytest.mark.parametrize("standby", [None, NodeShare(0)])
def test_without_standby_every_job_waits_for_the_firmware(standby):
    assert replay(job(0), job(5000), standby=standby).waits_s == [COLD, COLD]


def test_a_node_that_is_kept_for_a_waiting_job_is_woken_and_written():
    deploys = DeploysFromStandby(MACHINE)
    waiting = JobSummary(1, "alice", "default", JobState.QUEUED, 2, 1000, 0, "b")
    awake = deploys.prepare([waiting], [(waiting, 0b10)], now=0)
    deploys.prepare([waiting], [(waiting, 0b10)], now=awake)
    assert deploys.start(waiting, 0b10, now=240) == 240 + WRITTEN_AHEAD


def test_the_command(tmp_path, capsys):
    (trace := tmp_path / "log.swf").write_text("\n".join(swf.write(swf.Log([job(0), job(5000)]))))
    times = ["--firmware-time=200", "--build-time=40", "--boot-time=30"]
    main("simulate", [str(trace), "--nodes=2", *times, "--standby=50%", "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert (figures["mean_wait"], figures["jobs_without_write"]) == (150, 1)
