"""Reads a node's hardware from /proc and /sys. `top` is the folder in which those two are."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from cobaltlike.agent.lldp import Neighbour, listen
from cobaltlike.agent.protocol import Disk, Hardware, Interface
from cobaltlike.agent.work import Work
from cobaltlike.parsing.text import natural_key

_NOT_DISKS = re.compile(r"(sr|fd)\d+|mmcblk\d+(boot\d+|rpmb)")
_PCI = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
_BMC_GRAPHICS = ("0x1a03", "0x102b")  # ASPEED and Matrox.


def inspect(top: Path, neighbours: Mapping[str, Neighbour] | None = None) -> Hardware:
    """`neighbours` is what `hear_neighbours` has returned, if that has been called."""
    cpus = _text(top / "proc/cpuinfo")
    model = re.search(r"(?m)^model name\s*: (.*)", cpus)
    return Hardware(
        cpu=" ".join(model[1].split()) if model else "",
        cores=len(re.findall(r"(?m)^processor\s*:", cpus)),
        memory=_memory(top),
        disks=list_disks(top),
        interfaces=_interfaces(top, neighbours or {}),
        gpus=_gpus(top),
        firmware="uefi" if (top / "sys/firmware/efi").exists() else "bios",
        firmware_version=_text(top / "sys/class/dmi/id/bios_version"),
        serial=_text(top / "sys/class/dmi/id/product_serial"),
    )


def hear_neighbours(top: Path, control_mac: str, work: Work) -> dict[str, Neighbour]:
    """Waits for LLDP on every interface but the one that reaches the head."""
    return listen((one.name for one in _interfaces(top, {}) if one.mac != control_mac), work)


def list_disks(top: Path) -> tuple[Disk, ...]:
    disks = (_disk(folder) for folder in _devices(top / "sys/block") if _is_disk(folder))
    return tuple(disk for disk in disks if disk.size or not disk.removable)


def _is_disk(folder: Path) -> bool:
    return not _NOT_DISKS.fullmatch(folder.name) and _text(folder / "hidden") != "1"


def _disk(folder: Path) -> Disk:
    device = folder / "device"
    path = _bus_path(folder)
    return Disk(
        name=folder.name,
        size=int(_text(folder / "size") or 0) * 512,
        path=path,
        serial=_text(folder / "serial")
        or _text(device / "serial")
        or _text(device / "vpd_pg80", 4),
        wwn=_text(folder / "wwid") or _text(device / "wwid"),
        model=_text(device / "model"),
        rotational=_text(folder / "queue/rotational") == "1",
        removable=_text(folder / "removable") == "1" or "-usb-" in path,
        read_only=_text(folder / "ro") == "1",
    )


def _bus_path(folder: Path) -> str:
    """Without the numbers that the kernel hands out in the order in which devices answer."""
    device = (folder / "device").resolve()
    if device.name.startswith("nvme-subsys"):  # It stands for controllers, which it links to.
        links = (link.resolve() for link in device.glob("nvme*") if link.is_symlink())
        device = min(links, default=device)
    words = [f"pci-{part}" for part in device.parts if _PCI.fullmatch(part)][-1:]
    words += [f"usb-{m[1]}" for p in device.parts if (m := re.fullmatch(r"\d+-([\d.]+):.*", p))]
    scsi = re.fullmatch(r"\d+:(\d+:(\d+):(\d+))", device.name)
    port = next((up for up in device.parents if re.fullmatch(r"ata\d+", up.name)), None)
    if scsi and port:
        words.append(f"ata-{_text(port / 'ata_port' / port.name / 'port_no')}.{scsi[2]}")
    elif scsi and (address := _text(device / "sas_address")):
        words.append(f"sas-{address}-lun-{scsi[3]}")
    elif scsi:
        words.append(f"scsi-{scsi[1]}")
    elif namespace := _text(folder / "nsid"):
        words.append(f"nvme-{namespace}")
    return "-".join(words)


def _memory(top: Path) -> int:
    """What the firmware calls RAM. MemTotal is less, by an amount that depends on the kernel."""
    ranges = (r for r in top.glob("sys/firmware/memmap/*") if _text(r / "type") == "System RAM")
    total = sum(int(_text(r / "end"), 16) + 1 - int(_text(r / "start"), 16) for r in ranges)
    usable = re.search(r"MemTotal:\s*(\d+)", _text(top / "proc/meminfo"))
    return total or (int(usable[1]) << 10 if usable else 0)


def _interfaces(top: Path, neighbours: Mapping[str, Neighbour]) -> tuple[Interface, ...]:
    found = []
    for folder in _devices(top / "sys/class/net"):
        speed = _text(folder / "speed")
        mbit = int(speed) if speed.isdecimal() else None
        mac = _text(folder / "address").lower()
        switch, port = neighbours.get(folder.name, Neighbour())
        found.append(Interface(folder.name, mac, mbit, switch, port))
    return tuple(found)


def _gpus(top: Path) -> tuple[str, ...]:
    return tuple(
        f"{_text(device / 'vendor')[2:]}:{_text(device / 'device')[2:]}"
        for device in sorted(top.glob("sys/bus/pci/devices/*"))
        if _text(device / "class").startswith("0x03")
        and _text(device / "vendor") not in _BMC_GRAPHICS
    )


def _devices(folder: Path) -> list[Path]:
    """Those that are hardware, unlike `lo` and `loop0`."""
    names = sorted(os.listdir(folder), key=natural_key)
    return [folder / name for name in names if (folder / name / "device").exists()]


def _text(file: Path, skip: int = 0) -> str:
    try:
        return file.read_bytes()[skip:].decode(errors="replace").replace("\0", "").strip()
    except OSError:
        return ""
