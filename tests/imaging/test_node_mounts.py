"""Which of a node's file systems are saved."""

import pytest

from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.node_mounts import layout_of

ROOT = "mount 8:2 / / ext4 /dev/sda2 sda\n"


def test_only_the_roots_own_disk_is_saved():
    layout = layout_of(
        ROOT
        + "mount 0:5 / /dev devtmpfs udev\n"
        + "mount 0:6 / /dev/pts devpts devpts\n"
        + "mount 0:7 / /boot autofs systemd-1\n"
        + "mount 8:1 / /boot ext4 /dev/sda1 sda\n"
        + "mount 253:0 / /my\\040files xfs /dev/mapper/own sda\n"
        + "mount 253:1 / /both xfs /dev/mapper/both sda sdb\n"
        + "mount 8:17 / /data ext4 /dev/sdb1 sdb\n"
        + "mount 8:3 / /data/below ext4 /dev/sda3 sda\n"
        + "mount 0:40 / /nfs nfs4 server:/export\n"
        + "mount 7:0 / /snap/core squashfs /dev/loop0 loop0\n"
        + "swap /swap\\040file\n"
    )
    assert layout.merged == ["/boot", "/my files"]
    assert layout.elsewhere == ["/both", "/data", "/nfs"]
    assert set(layout.emptied) == {*layout.elsewhere, "/dev", "/proc", "/run", "/snap/core", "/sys"}
    assert layout.swap_files == ["/swap file"]


def test_a_bind_mount_is_saved_once_and_a_folder_bound_to_itself_is_not_lost():
    layout = layout_of(
        ROOT + "mount 8:2 /srv /mnt ext4 /dev/sda2 sda\nmount 8:2 /usr /usr ext4 /dev/sda2 sda\n"
    )
    assert (layout.emptied, layout.elsewhere) == (["/mnt", "/proc", "/run", "/sys"], [])


def test_subvolumes_are_saved():
    survey = "mount 0:30 / / btrfs /dev/sda2 sda\nmount 0:30 /@home /home btrfs /dev/sda2 sda\n"
    assert layout_of(survey).merged == ["/home"]


@pytest.mark.parametrize("survey", ["", "mount 8:1 / /boot ext4 /dev/sda1\n", ROOT + "mount 1\n"])
def test_a_list_that_makes_no_sense_is_refused(survey):
    with pytest.raises(BadImage, match="its list of mounts"):
        layout_of(survey)
