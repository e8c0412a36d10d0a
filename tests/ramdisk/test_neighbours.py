"""The ramdisk on a guest whose first interface is an experiment interface."""

import socket
from contextlib import suppress

import pytest
from support.lab import eventually
from support.lldp_frames import frame

from cobaltlike.agent.protocol import Action

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(1800)]

CONTROL, EXPERIMENT = "52:54:00:00:00:07", "52:54:00:00:01:07"


def test_the_head_is_found_and_the_other_interface_hears_its_switch(head, start_guest):
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, theirs:
        start_guest(
            *("-netdev", f"socket,id=cable,fd={theirs.fileno()}"),
            *("-device", f"virtio-net-pci,netdev=cable,mac={EXPERIMENT}"),
            pass_fds=[theirs.fileno()],
        )
        assert head.until(lambda: head.reports)[0]["macs"] == [EXPERIMENT, CONTROL]
        task = head.give(Action.LISTEN)
        ours.setblocking(False)

        def has_heard():
            with suppress(BlockingIOError):
                ours.send(frame())
            return head.reports[-1]["progress"] == "done"

        eventually(has_heard, 900)
    found = head.report(task, "done")["hardware"]["interfaces"]
    assert [(one["switch"], one["port"]) for one in found] == [("sw1", "Gi1/0/7"), ("", "")]
