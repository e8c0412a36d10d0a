"""Reading /sys, for devices that a guest does not have."""

from cobaltlike.agent.hardware import list_disks

PCI = "sys/devices/pci0000:00/0000:00:01.0/0000:3b:00.0"


def test_disks_have_paths_without_the_kernels_numbers(tmp_path):
    def disk(name, device, size="8", removable="0"):
        folder = tmp_path / "sys/block" / name
        folder.mkdir(parents=True)
        (folder / "size").write_text(size)
        (folder / "removable").write_text(removable)
        if device:
            (tmp_path / device).mkdir(parents=True)
            (folder / "device").symlink_to(tmp_path / device)
        return folder

    subsystem = disk("nvme3n1", "sys/devices/virtual/nvme-subsystem/nvme-subsys3")
    (tmp_path / PCI / "nvme/nvme3").mkdir(parents=True)
    (subsystem / "device/nvme3").symlink_to(tmp_path / PCI / "nvme/nvme3")
    (subsystem / "nsid").write_text("1\n")
    raid = disk("sda", f"{PCI}/host7/target7:2:0/7:2:0:0")
    (raid / "device/vpd_pg80").write_bytes(b"\0\x80\0\x06  S3Z9")
    disk("sdb", f"{PCI}/usb2/2-1/2-1:1.0/host8/target8:0:0/8:0:0:0")
    disk("sdc", f"{PCI}/host9/9:0:0:0", size="0", removable="1")
    disk("sr0", f"{PCI}/host9/9:0:0:1")
    disk("loop0", None)
    assert [(d.name, d.path, d.serial, d.removable) for d in list_disks(tmp_path)] == [
        ("nvme3n1", "pci-0000:3b:00.0-nvme-1", "", False),
        ("sda", "pci-0000:3b:00.0-scsi-2:0:0", "S3Z9", False),
        ("sdb", "pci-0000:3b:00.0-usb-1-scsi-0:0:0", "", True),
    ]
