"""A QEMU guest that boots from dnsmasq, in a network namespace."""

import shutil
import subprocess

from cobaltlike.lab.vm.parts import LDLINUX, PXELINUX
from cobaltlike.lab.vm.uefi import FIRMWARE
from support.lab import eventually

MAC = "02:ab:cd:00:00:1e"
CONSOLE = "earlyprintk=ttyS0"
FOLDERS = {"pxelinux": "pxelinux.cfg", "ipxe": "ipxe", "grub": "grub"}
DNSMASQ = f"""
port=0
interface=tap0
bind-interfaces
user=root
leasefile-ro
pid-file=
log-facility=-
dhcp-range=10.1.0.0,static,255.255.0.0
dhcp-host={MAC},10.1.1.1,node01
enable-tftp
"""
NETWORK = """
ip tuntap add tap0 mode tap
ip address add 10.1.0.1/16 dev tap0
ip link set tap0 up
"$0" --conf-file=dnsmasq.conf --tftp-root="$PWD"
exec "$@"
"""


def install_loader(root, loader, firmware, parts, program):
    """As docs/boot.rst says. Returns the folder for its entries."""
    (folder := root / FOLDERS[loader]).mkdir(exist_ok=True)
    if loader == "pxelinux":
        for part in (PXELINUX, LDLINUX):
            shutil.copy(parts.file(part), root)
        dnsmasq = "dhcp-boot=pxelinux.0\n"
    elif loader == "ipxe":
        (folder / "start.ipxe").write_text("#!ipxe\nchain ${netX/mac:hexhyp}.ipxe\n")
        dnsmasq = "dhcp-userclass=set:ipxe,iPXE\ndhcp-boot=tag:ipxe,ipxe/start.ipxe\n"
    else:
        platform, core = ("x86_64-efi", "core.efi") if firmware == "uefi" else ("i386-pc", "core.0")
        install = [program("grub-mknetdir"), f"--net-directory={root}", "--subdir=grub"]
        subprocess.run([*install, "--locales=", "-d", f"/usr/lib/grub/{platform}"], check=True)
        dnsmasq = f"dhcp-boot=grub/{platform}/{core}\n"
    (root / "dnsmasq.conf").write_text(DNSMASQ + dnsmasq)
    return folder


def command_line(root, firmware, program, *devices):
    """Boots the guest, and returns once a kernel has shown its command line."""
    apart = [program("unshare"), "--net", "--pid", "--kill-child"]
    qemu = [program("qemu-system-x86_64"), "-accel", "tcg", "-m", "512", "-nodefaults"]
    qemu += ["-no-reboot", "-display", "none", "-serial", "file:console", *devices]
    qemu += ["-bios", FIRMWARE] if firmware == "uefi" else []
    qemu += ["-netdev", "tap,id=n,ifname=tap0,script=no,downscript=no"]
    qemu += ["-device", f"virtio-net-pci,netdev=n,mac={MAC},bootindex=1"]
    (console := root / "console").write_text("")
    command = [*apart, "sh", "-ec", NETWORK, program("dnsmasq"), *qemu]
    with subprocess.Popen(command, cwd=root) as process:

        def shown():
            has_ended = process.poll() is not None
            text = console.read_text(errors="replace")
            assert "BIOS-provided" in text or not has_ended, "the guest has ended"
            return text

        try:
            eventually(lambda: "BIOS-provided" in shown(), within_s=600)
            return next(line for line in shown().splitlines() if "Command line:" in line)
        finally:
            process.kill()
            print(console.read_text(errors="replace"))
