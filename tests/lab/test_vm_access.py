"""Working on one's nodes, in lab up --vm."""

import subprocess
from functools import partial

import pytest
from support.guest_lab import ANN, PATIENCE_S, add_tiny
from support.lab import PROGRAMS
from support.ssh_lab import Terminal
from support.sshd import needs_root

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_S), needs_root]


def test_a_user_works_on_a_guest_through_a_reboot_and_a_power_cycle(guest_lab):
    lab = guest_lab()
    add_tiny(lab, ANN, "tar")
    cobaltlike = partial(lab.command, ANN, "cobaltlike")
    lab.command(ANN, "/usr/bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "own")
    cobaltlike("keys", "add", "own.pub")

    def terminal(program, *words):
        argv = [*lab._as(ANN), PROGRAMS / program, *words]
        return Terminal(partial(subprocess.Popen, argv, env=lab.env), PATIENCE_S)

    qsub = terminal("qsub", "-I", "-t", "60", "--image", "tar")
    qsub.expect("to end it")
    job, node, user, image = qsub.ask("$COBALT_JOBID $(hostname; id -un; cat /etc/image)")
    assert ([node], user, image) == (lab.job(job)["location"], ANN, "tar")
    with_own_key = lab.keys(ANN, int(job)) | {"login_key": (lab.work / "own").read_text()}
    assert lab.ssh(with_own_key, node, "id -un") == "root"

    boot_id = "cat /proc/sys/kernel/random/boot_id"
    boots = [cobaltlike("ssh", job, "--", boot_id)]
    reboot = "echo kept >/mark; sync; (sleep 1; reboot -f) >/dev/null 2>&1 &"
    cobaltlike("ssh", "--root", job, "--", reboot)
    qsub.expect(f"the shell on {node} was cut off")
    assert qsub.status() == 255
    boots.append(cobaltlike("ssh", "--wait", job, "--", boot_id))

    assert cobaltlike("power", "cycle", node) == f"on: {node}\n"
    shell = terminal("cobaltlike", "ssh", job)
    mark, boot = shell.ask(f"$(cat /mark; {boot_id})")
    assert (mark, len({*map(str.strip, boots), boot})) == ("kept", 3)
    shell.type("exit 4\n")
    assert shell.status() == 4
