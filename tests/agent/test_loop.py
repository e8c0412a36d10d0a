"""The agent's calls to the head."""

import threading

from support.agent_head import packed

from cobaltlike.agent.protocol import Access, Action, script_name
from cobaltlike.agent.storage import erase
from cobaltlike.lab.simulated_machine import FileDevice

ACCESS = Access("node01", "ada", 1234, ("ssh-ed25519 AAAA",), "private", "public", "run-1")


def test_idle_agent_reports_its_hardware_from_its_own_address(head, node):
    (report,) = head.until(lambda: head.reports)
    assert report["macs"] == ["02:00:00:00:00:01"]
    assert [disk["size"] for disk in report["hardware"]["disks"]] == [8 << 20, 16 << 20]
    assert (report["task"], head.callers) == (None, {"127.0.0.9"})


def test_whole_deploy_ends_in_a_kexec_that_is_not_reported(head, node):
    assert head.do(Action.ERASE)["progress"] == "done"
    assert head.do(Action.WRITE, source=head.offer(packed(b"files"), "tar"))["progress"] == "done"
    assert head.do(Action.CONFIGURE, access=ACCESS)["hardware"] is None
    start = head.give(Action.START, options="quiet")
    node.thread.join(60)
    assert not node.thread.is_alive()
    assert (node.events, node.machine.access) == (["erase", "kexec quiet"], ACCESS)
    assert {r["progress"] for r in head.reports if r["task"] == start.id} <= {"working"}


def test_a_kexec_that_fails_is_followed_by_a_script_and_a_reboot(head, node):
    head.do(Action.WRITE, source=head.offer(packed(b"files"), "tar"))
    start = head.give(Action.START, options="lab.no_kexec")
    assert head.report(start, "failed")["blame"] == "kexec"
    head.change(action=Action.SET_UP_REBOOT)
    report = head.report(start, "done")
    assert (list(node.machine.scripts()), node.events) == ([script_name(report["token"])], [])
    head.change(action=Action.REBOOT)
    node.thread.join(60)
    assert (node.thread.is_alive(), node.events) == (False, ["reboot"])


def test_the_disk_that_was_written_is_started_whatever_the_hints_have_become(head, node):
    source = head.offer(packed(b"files"), "tar")
    written = head.do(Action.WRITE, source=source, disk="serial=large")["disk"]
    changed = {"disk": "serial=small", "keep": ("serial=large",)}
    assert "holds no image" in head.do(Action.START, **changed)["detail"]
    report = head.do(Action.CONFIGURE, access=ACCESS, written=written, **changed)
    assert report["detail"] == "keep_disks now names sdb, which has the image"
    assert "is gone" in head.do(Action.START, written="another")["detail"]
    head.give(Action.START, written=written, **changed)
    node.thread.join(60)
    assert node.events == ["kexec "]


def test_a_disk_that_comes_to_be_kept_is_erased_no_further(head, node, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    write_zeros = FileDevice.write_zeros

    def slowly(device, offset, length):
        if device.size == 16 << 20 and offset == 1 << 20:
            entered.set()
            released.wait(60)
        write_zeros(device, offset, length)

    monkeypatch.setattr(FileDevice, "write_zeros", slowly)
    monkeypatch.setattr(erase, "_STEP", 1 << 20)
    node.fill()
    task = head.give(Action.ERASE, zeros=True)
    assert entered.wait(60)
    head.change(keep=("serial=large",))
    count = len(head.reports)
    head.until(lambda: len(head.reports) > count + 1)
    released.set()
    assert head.report(task, "done")["detail"] == "erased sda by zeros"
    assert not node.files[0].read_bytes().strip(b"\0")
    assert 0 not in node.files[1].read_bytes()[2 << 20 :]


def test_nothing_is_sent_to_a_head_with_another_certificate(head, node):
    head.until(lambda: head.reports)
    node.stop()
    head.reports.clear()
    node.start(pin="0" * 64)
    head.until(lambda: head.connections >= 4)
    assert not head.reports


def test_agent_outlasts_faults_nonsense_and_closed_connections(head, node):
    head.bad_replies += [None, b'{"error": {"code": 1, "message": "who?"}}', b"<html>"]
    head.bad_replies += [b'{"result": {"id": 1, "action": "dance"}}']
    assert head.do(Action.ERASE)["progress"] == "done"
    assert not head.bad_replies
    assert node.events == ["erase"]


def test_the_end_of_a_task_is_reported_without_waiting_for_the_next_report(head, node):
    node.stop()
    node.start(report_s=3600)
    assert head.do(Action.ERASE)["progress"] == "done"
    assert head.do(Action.START)["progress"] == "failed"


def test_no_task_cancels_a_stalled_write(head, node):
    head.mishaps.append(("stall", 10))
    head.give(Action.WRITE, source=head.offer(packed(b"files"), "tar"))
    head.until(lambda: head.downloads)
    head.give(None)
    head.until(lambda: head.reports[-1]["hardware"])
    assert head.do(Action.ERASE)["progress"] == "done"
    assert len(head.downloads) == 1


def test_next_task_waits_for_the_cancelled_one_while_reports_go_on(head, node):
    entered, released = threading.Event(), threading.Event()

    def hang(disk, access):
        entered.set()
        released.wait(60)
        node.events.append("configured")

    node.machine.configure = hang
    head.give(Action.CONFIGURE, access=ACCESS)
    assert entered.wait(60)
    erase = head.give(Action.ERASE)
    head.until(lambda: sum(report["task"] == erase.id for report in head.reports) > 10)
    released.set()
    head.report(erase, "done")
    assert node.events == ["configured", "erase"]


def test_restarted_agent_keeps_its_token_and_repeats_the_task(head, node):
    head.mishaps.append(("stall", 10))
    task = head.give(Action.WRITE, source=head.offer(packed(b"files"), "tar"))
    head.until(lambda: head.downloads)
    node.stop()
    node.start()
    head.report(task, "done")
    assert len({report["token"] for report in head.reports}) == 1


def test_unforeseen_error_is_reported_as_short_plain_text(head, node):
    def fail(disk, access):
        raise RuntimeError("\x1b[2J" + "x" * 5000)

    node.machine.configure = fail
    report = head.do(Action.CONFIGURE, access=ACCESS)
    assert report["detail"].startswith("the agent failed: RuntimeError")
    assert report["detail"].isprintable() and len(report["detail"]) < 400
