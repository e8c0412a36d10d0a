"""A node reboots under a script. Here it only loses its processes and gets a new boot id."""

import shutil
import signal

import pytest
from support.lab import eventually
from support.sshd import needs_root

from cobaltlike.forker.remote import progress
from cobaltlike.forker.remote.outcomes import MAX_REBOOTS

pytestmark = needs_root

RESTARTS = {"restarts": True}
WAIT = "echo up; exec sleep 1000"
AGAIN = "n1 rebooted; starting the script again with COBALT_REBOOTS="
every_userland = pytest.mark.parametrize("login", ["sh", "busybox"])


def has(node, fact):
    return (node.tmp / f"cobaltlike.t/is.{fact}").exists()


@every_userland
def test_a_script_is_started_again_after_each_reboot(launch, forker, node, tmp_path, login):
    (tmp_path / "in").write_text("input\n")
    body = 'echo $COBALT_REBOOTS "$PWD" $(cat); [ $COBALT_REBOOTS = 2 ] || exec sleep 1000; exit 7'
    script = RESTARTS | {"stdin": str(tmp_path / "in")}
    launch(body, script=script, login=login, reboot_wait_s=1)
    for count, is_orderly in enumerate([True, False]):
        eventually(lambda count=count: f"{count} /tmp" in forker.read("stdout"))
        node.reboot(is_orderly)
    assert forker.ending() == (7, None, "the script exited with status 7")
    assert forker.read("stdout") == "0 /tmp input\n1 /tmp input\n2 /tmp input\n"
    assert forker.result()["notes"] == [f"{AGAIN}1", f"{AGAIN}2"]
    assert forker.read("log").count(AGAIN) == 2
    eventually(node.is_clean)


def test_bash_will_do_as_the_nodes_sh(launch, forker, node, program):
    node.use_as_sh(program("bash"))
    body = f'[ -n "$BASH_VERSION" ] || exit; [ $COBALT_REBOOTS = 0 ] || kill -SEGV $$; {WAIT}'
    launch(body, script=RESTARTS, reboot_wait_s=1)
    forker.read("stdout")
    node.reboot(is_orderly=True)
    assert forker.ending() == (139, None, "the script was killed by SIGSEGV")
    eventually(node.is_clean)


@pytest.mark.parametrize("is_orderly", [True, False])
def test_an_exit_just_before_the_reboot_is_not_the_end(launch, forker, node, is_orderly):
    launch("echo $COBALT_REBOOTS", script=RESTARTS, reboot_wait_s=1000)
    forker.read("stdout")
    eventually(lambda: has(node, "exited.0"))
    node.reboot(is_orderly)
    eventually(lambda: forker.read("stdout") == "0\n1\n")
    eventually(lambda: has(node, "exited.0"))
    forker.ask("signal", "t", signal.SIGTERM, "")
    assert forker.ending()[0] == 0


def test_a_slow_shutdown_is_waited_for(launch, forker, node):
    (node.run / "nologin").touch()
    launch("echo $COBALT_REBOOTS", script=RESTARTS, reboot_wait_s=1)
    pauses = set()

    def has_outlasted_its_wait():
        pauses.update(pid for pid, name in node.processes().items() if name == "sleep")
        return len(pauses) > 4

    eventually(has_outlasted_its_wait)
    node.go_down(is_orderly=True)
    (node.run / "nologin").unlink()
    node.resume()
    assert (forker.ending()[0], forker.read("stdout")) == (0, "0\n1\n")


@pytest.mark.parametrize("script", [{}, RESTARTS], ids=["end", "restart"])
def test_a_script_that_had_ended_keeps_its_status_and_output(launch, forker, node, script):
    body = "echo one; until [ -e go ]; do sleep 0.05; done; echo two; exit 7"
    launch(body, script=script, reboot_wait_s=1)
    forker.read("stdout")
    forker.reboot()
    (node.tmp / "go").touch()
    eventually(lambda: has(node, "closed"))
    node.reboot(is_orderly=True)
    launch.again()
    assert (forker.ending()[:2], forker.read("stdout")) == ((7, None), "one\ntwo\n")


@every_userland
@pytest.mark.parametrize("body", [WAIT, "trap 'exit 0' TERM; echo up; while :; do sleep 1; done"])
def test_an_orderly_reboot_ends_other_scripts_with_advice(launch, forker, node, login, body):
    launch(body, login=login)
    forker.read("stdout")
    node.reboot(is_orderly=True)
    status, cause, reason = forker.ending()
    assert (status, cause, "--attrs on_reboot=restart" in reason) == (255, "system", True)
    eventually(node.is_clean)


def test_a_sudden_reboot_has_a_cause_of_its_own(launch, forker, node):
    launch(WAIT)
    forker.read("stdout")
    node.reboot()
    assert forker.ending() == (255, "reboot", "n1 restarted without warning while the script ran")


def test_sigterm_for_everything_with_no_reboot_gives_the_scripts_own_end(launch, forker, node):
    launch(WAIT, reboot_wait_s=0.1)
    forker.read("stdout")
    node.signal(signal.SIGTERM)
    assert forker.ending() == (143, None, "the script was killed by SIGTERM")


def test_a_scratch_folder_that_a_reboot_empties_does_not_stop_the_restart(launch, forker, node):
    launch(f"[ $COBALT_REBOOTS = 0 ] || exit 7; {WAIT}", script=RESTARTS, reboot_wait_s=1)
    forker.read("stdout")
    node.go_down()
    shutil.rmtree(node.tmp / "cobaltlike.t")
    node.resume()
    assert forker.ending()[0] == 7
    assert forker.result()["notes"][0].startswith("/tmp on n1 did not survive the reboot")


def test_a_script_that_began_in_the_home_folder_stays_there(launch, forker, node):
    body = "mkdir -p /tmp/late; pwd; [ $COBALT_REBOOTS = 1 ] || exec sleep 1000"
    launch(body, script=RESTARTS | {"cwd": "/tmp/late"}, reboot_wait_s=1)
    forker.read("stdout")
    node.reboot()
    assert (forker.ending()[0], forker.read("stdout")) == (0, "/run/home\n" * 2)


@pytest.mark.parametrize(("away_s", "cause"), [(0, None), (1000, "walltime")])
def test_a_script_that_is_deleted_or_late_is_not_started_again(launch, forker, node, away_s, cause):
    launch(WAIT, script=RESTARTS)
    forker.read("stdout")
    forker.reboot(away_s)
    node.go_down()
    launch.again()
    if not away_s:
        forker.ask("signal", "t", signal.SIGTERM, "deleted")
        eventually(lambda: len(forker.descendants()) == 3)  # The follower has heard, and calls.
    node.resume()
    assert (forker.ending()[:2], forker.read("stdout")) == ((143, cause), "up\n")


@pytest.mark.parametrize(("script", "is_final"), [({}, True), (RESTARTS, False)])
def test_an_end_before_a_signal_is_final_unless_a_reboot_may_follow(
    launch, forker, node, script, is_final
):
    launch("exit 0", script=script, reboot_wait_s=100)
    eventually(lambda: has(node, "exited.0") or forker.report()["status"] == 0)
    forker.ask("signal", "t", signal.SIGTERM, "pre-empted")
    assert (forker.result()["status"], forker.result()["is_unsignalled"]) == (0, is_final)


@pytest.mark.limit("Reboots under one script", "forker.remote.outcomes.MAX_REBOOTS")
def test_the_reboots_of_one_script_are_limited(launch, forker, node, tmp_path):
    launch("echo $COBALT_REBOOTS; exec sleep 1000", script=RESTARTS)
    forker.read("stdout")
    forker.reboot()
    node.reboot()
    record = progress.Progress(str(tmp_path / "spool/t/progress"))
    record.state.reboots = MAX_REBOOTS - 1
    record.state.notes = {str(n): "n" * 128 + AGAIN for n in range(MAX_REBOOTS)}
    record.save()
    record.close()
    launch.again()
    eventually(lambda: forker.read("stdout") == "0\n100\n")
    node.reboot()
    assert forker.ending() == (255, "system", "n1 rebooted more than the limit of 100 times")
