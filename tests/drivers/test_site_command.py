import pytest
from support.lab import eventually, is_alive
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.drivers.commands import run
from cobaltlike.drivers.power import PowerError
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import sleep, together

NODE = Node("n7", {"power": "c"})
RELAY = """
echo "$@" >>calls
shift $(($# - 2))
case $1 in
status) echo "asking relay $2"; cat "state-$2" ;;
*) echo "$1" >"state-$2" ;;
esac
"""


@pytest.fixture
def site(switchboard, tmp_path):
    def make(body, **settings):
        (tmp_path / "relay").write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{body}\n')
        (tmp_path / "relay").chmod(0o755)
        return switchboard(**{"driver": "command", "program": "relay", **settings})

    return make


def test_on_and_off(runner, site, tmp_path):
    board = site(RELAY, arguments=["--rack", "$(id)"])
    for on in (True, False):
        runner.run(board.set(NODE, on))
    calls = [f"--rack $(id) {action} n7" for action in ("on", "status", "off", "status")]
    assert (tmp_path / "calls").read_text().splitlines() == calls


def test_network_boot_is_an_action_that_must_be_asked_for(runner, site, tmp_path):
    board = site('echo "$1 $POWER_FIRMWARE" >>calls; echo on', network_boot=True)
    runner.run(board.set(Node("n7", {"power": "c", "firmware": "uefi"}), True))
    assert (tmp_path / "calls").read_text().split() == ["network-boot", "uefi", "on", "status"]


def test_one_device_gets_one_command_at_a_time(runner, site, tmp_path):
    board = site(f"mkdir busy || exit 1\n{RELAY}\nrmdir busy", one_device=True)
    runner.run(together(board.set(Node("n", {"power": f"c:{n}"}), True) for n in range(8)))
    assert [path.read_text() for path in tmp_path.glob("state-*")] == ["on\n"] * 8


def test_unknown_is_not_off(runner, site):
    assert runner.run(site("echo Unknown").read(NODE)) is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo relay stuck >&2; exit 3", "c:n7 failed in relay status: relay stuck"),
        ("echo maybe", "must print on, off or unknown, not 'maybe'"),
        ("true", "must print on, off or unknown, not ''"),
    ],
)
def test_a_failure_is_explained(runner, site, body, message):
    with pytest.raises(PowerError, match=message):
        runner.run(site(body).read(NODE))


def test_a_missing_program_is_named(runner, site):
    with pytest.raises(PowerError, match="/gone is not installed, or not executable"):
        runner.run(site("", program="gone").read(NODE))


@pytest.mark.parametrize("status", [0, 1])
def test_the_password_is_passed_unseen_and_kept_out_of_errors_and_logs(
    runner, site, secret, logged, status
):
    board = site(f'echo "$* as $POWER_PASSWORD"; exit {status}', password_file=secret("hunter2"))
    with pytest.raises(PowerError, match=r"(on|status) b as \*\*\*") as caught:
        runner.run(board.set(Node("n", {"power": "c:a,c:b"}), True))
    assert any("a as ***" in line for line in logged)
    assert "hunter2" not in f"{caught.value} {logged}"


def test_a_password_that_no_environment_can_hold_is_not_shown(runner, site, secret):
    with pytest.raises(PowerError, match="NUL") as caught:
        runner.run(site("echo on", password_file=secret("hunter\0two")).read(NODE))
    assert "hunter" not in str(caught.value)


def test_a_hung_program_is_given_up(runner, site):
    with pytest.raises(PowerError, match="gave no answer"):
        runner.run(site("sleep 1000", command_timeout=0.05).read(NODE))


def test_what_a_killed_program_started_dies_with_it(runner, tmp_path):
    pid = tmp_path / "pid"
    script = 'sleep 1000 & echo $! >"$0.new"; mv "$0.new" "$0"; wait'

    async def start_and_cancel():
        work = run(runner.reactor, ["sh", "-c", script, str(pid)], 1000, own_group=True)
        started = Deferred.fromCoroutine(work)
        while not pid.exists():
            await sleep(runner.reactor, 0.01)
        started.addErrback(lambda failure: failure.trap(CancelledError)).cancel()

    runner.run(start_and_cancel())
    eventually(lambda: not is_alive(int(pid.read_text())))


def test_an_outlet_cannot_pass_for_an_option(site):
    with pytest.raises(ValueError, match="is not an outlet"):
        site("").routes(Node("n", {"power": "c:--all"}))


def test_a_program_that_exits_with_75_is_run_again(runner, switchboard, tmp_path):
    (program := tmp_path / "busy").write_text(
        '#!/bin/sh\n[ "$1" = on ] || exec echo "$([ -e "$0.on" ] && echo on || echo off)"\n'
        'mkdir "$0.once" && exit 75\ntouch "$0.on"\n'
    )
    program.chmod(0o755)
    runner.run(switchboard(driver="command", program=program).set(Node("n", {"power": "c"}), True))
    assert program.with_suffix(".on").exists()
