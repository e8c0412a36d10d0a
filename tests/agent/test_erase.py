"""Erasing disks, and noticing when that has not worked."""

import os
from dataclasses import replace

import pytest

from cobaltlike.agent.protocol import Action
from cobaltlike.agent.storage.disks import UNFINISHED, disk_id
from cobaltlike.agent.storage.erase import WHOLE_READ
from cobaltlike.lab.simulated_machine import DiskFault, FileDevice


def is_blank(file):
    return not file.read_bytes().strip(b"\0")


@pytest.mark.parametrize(
    ("fault", "zeros", "way"),
    [(None, False, "discard"), (None, True, "zeros"), (DiskFault.DISCARD_IGNORED, False, "zeros")],
)
def test_every_disk_reads_as_zeros(head, node, fault, zeros, way):
    node.fill()
    node.machine.faults = {fault}
    assert head.do(Action.ERASE, zeros=zeros)["detail"] == f"erased sda by {way}, sdb by {way}"
    assert all(map(is_blank, node.files))


def test_kept_disk_is_not_touched(head, node):
    node.fill()
    assert head.do(Action.ERASE, keep=("serial=large",))["detail"] == "erased sda by discard"
    assert set(node.files[1].read_bytes()) == {0xAA}


@pytest.mark.parametrize("known_by", ["id", "mark"])
def test_an_erase_of_images_only_spares_the_other_disks(head, node, known_by):
    node.fill()
    only = (disk_id(node.machine.disks()[0]),) if known_by == "id" else ()
    if known_by == "mark":
        with node.files[0].open("r+b") as disk:
            disk.write(UNFINISHED)
    assert head.do(Action.ERASE, only=only)["detail"] == "erased sda by discard"
    assert is_blank(node.files[0])
    assert set(node.files[1].read_bytes()) == {0xAA}


def test_one_sector_that_a_small_disk_keeps_is_found(head, node, monkeypatch):
    def discard(device, offset, length):
        device.write_zeros(0, 3 << 20)
        device.write_zeros((3 << 20) + 512, length - (3 << 20) - 512)

    monkeypatch.setattr(FileDevice, "_discard", discard)
    node.fill()
    assert head.do(Action.ERASE)["detail"] == "erased sda by zeros, sdb by zeros"
    assert all(map(is_blank, node.files))


def test_large_empty_disk_that_ignores_part_of_a_discard_is_found_out(head, node, monkeypatch):
    def discard(device, offset, length):
        ignored = device.size // 500 if offset == 2 * WHOLE_READ else 0
        device.write_zeros(offset + ignored, length - ignored)

    os.truncate(node.files[1], 4 * WHOLE_READ)
    assert head.do(Action.ERASE)["detail"] == "erased sda by discard, sdb by discard"
    monkeypatch.setattr(FileDevice, "_discard", discard)
    assert head.do(Action.ERASE, keep=("name=sda",))["detail"] == "erased sdb by zeros"


def test_refused_discard_leads_to_zeros(head, node, monkeypatch):
    def refuse(device, offset, length):
        raise OSError("not supported")

    monkeypatch.setattr(FileDevice, "_discard", refuse)
    assert head.do(Action.ERASE)["detail"] == "erased sda by zeros, sdb by zeros"


@pytest.mark.parametrize(
    ("method", "cause"), [("write", "does not keep what"), ("write_zeros", "still holds data")]
)
def test_disk_that_drops_writes_fails(head, node, monkeypatch, method, cause):
    monkeypatch.setattr(FileDevice, method, lambda *arguments: None)
    report = head.do(Action.ERASE)
    assert report["blame"] == "node" and cause in report["detail"]


@pytest.mark.parametrize(
    ("fault", "cause"), [(DiskFault.READ_ONLY, "read-only"), (DiskFault.IO_ERROR, "input/output")]
)
def test_broken_fixed_disk_fails(head, node, fault, cause):
    node.machine.faults = {fault}
    report = head.do(Action.ERASE)
    assert report["blame"] == "node" and cause in report["detail"]
    assert not node.events


def test_no_disk_is_the_nodes_fault(head, node):
    node.machine.faults = {DiskFault.NO_DISK}
    report = head.do(Action.ERASE)
    assert (report["blame"], report["detail"]) == ("node", "the node has no disk")


def test_removable_media_are_erased_unless_they_are_read_only(head, node):
    first, second = (replace(disk, removable=True) for disk in node.machine.disks())
    node.machine.disks = lambda: (first, replace(second, read_only=True))
    assert head.do(Action.ERASE)["detail"] == "erased sda by discard"


def test_disk_that_appears_meanwhile_is_erased_too(head, node):
    node.fill()
    disks = node.machine.disks()
    node.machine.disks = lambda: disks if is_blank(node.files[0]) else disks[:1]
    assert head.do(Action.ERASE)["detail"] == "erased sda by discard, sdb by discard"
