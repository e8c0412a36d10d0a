"""Sizes, disk hints and the choice of a disk."""

from itertools import permutations

import pytest

from cobaltlike.agent import hints
from cobaltlike.agent.protocol import Action, Blame, Disk, Task
from cobaltlike.agent.storage.disks import choose_disk
from cobaltlike.agent.work import TaskFailed
from cobaltlike.parsing.sizes import as_size, parse_size

SSD = Disk("sda", 200 << 30, "pci-0000:00:1f.2-ata-1.0", "S3Z9", "naa.5002", "Samsung SSD 860")
DISKS = [
    Disk("sda", 100, "ata-10"),
    Disk("sdb", 100, "ata-2"),
    Disk("sdc", 500, "ata-1"),
    Disk("sdd", 50, "usb-1", removable=True),
    Disk("sde", 60, "ata-3", read_only=True),
]


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("512", 512), ("4k", 4096), (" 1.5 GiB ", 3 << 29), ("2TB", 2 << 40), ("7B", 7)],
)
def test_sizes_are_read(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "G", "-1G", "1X", "1e3", "1,5G", "\u0661G", "9" * 19])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(text)


def test_sizes_are_shown_to_about_three_digits():
    sizes = [0, 1023, 1024, 3 << 29, (119 << 20) + 300_000, 1 << 60]
    assert list(map(as_size, sizes)) == ["0B", "1023B", "1K", "1.5G", "119M", "1024P"]


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        ("serial=s3z9", True),
        ("serial=S3", False),
        ("name=/dev/sda", True),
        (" model = samsung* , size>=200G", True),
        ("model=Samsung*,size>200G", False),
        ("wwn!=naa.*", False),
        ("path=*-ata-1.0", True),
        ("rotational=no", True),
        ("rotational!=false", False),
    ],
)
def test_disk_must_meet_every_term_of_a_hint(hint, expected):
    assert hints.matches(hint, SSD) is expected


@pytest.mark.parametrize(
    "hint", ["", "sda", "colour=red", "size=1G", "serial>3", "size>big", "rotational=2", "name=a,"]
)
def test_what_is_not_a_hint_is_refused(hint):
    with pytest.raises(ValueError):
        hints.checked(hint)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({}, "sdb"),
        ({"needs": 100}, "sdb"),
        ({"needs": 101}, "sdc"),
        ({"disk": "size>100"}, "sdc"),
        ({"keep": ("path=ata-2",)}, "sda"),
    ],
)
def test_choice_does_not_depend_on_the_order(fields, name):
    task = Task(1, Action.WRITE, **fields)
    assert {choose_disk(disks, task).name for disks in permutations(DISKS)} == {name}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"disk": "name=sdd"}, "no disk matches the hint name=sdd"),
        ({"disk": "name=sde"}, "read-only"),
        ({"disk": "name=sda", "keep": ("size<=100",)}, "keep_disks names sda"),
    ],
)
def test_hint_never_gets_a_removable_read_only_or_kept_disk(fields, cause):
    with pytest.raises(TaskFailed, match=cause) as failure:
        choose_disk(DISKS, Task(1, Action.WRITE, **fields))
    assert failure.value.blame is Blame.NODE
