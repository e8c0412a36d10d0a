"""Makes an image give its experiment interfaces their addresses, at each boot and before sshd.

One script does that in every image, with the ramdisk's own BusyBox, so the image needs no tool.
systemd runs it as a unit. Any other init is started by a script of ours, which `init=` names.
The image's network managers are told to leave these interfaces alone.
"""

import re
from collections.abc import Mapping
from ipaddress import IPv4Interface
from pathlib import Path

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Blame
from cobaltlike.agent.work import TaskFailed

BUSYBOX = Path("/bin/busybox")  # It is linked statically.
FOLDER = "/etc/cobaltlike-networks"
#: The first file that matches an interface counts.
NETWORKD_FILE = "/etc/systemd/network/00-cobaltlike-experiment.network"

_MANAGER_FILE = "/etc/NetworkManager/conf.d/zz-cobaltlike.conf"
_UNIT = "/etc/systemd/system/cobaltlike-networks.service"
_UNIT_LINK = "/etc/systemd/system/sysinit.target.wants/cobaltlike-networks.service"

#: All that is written here.
FILES = (FOLDER, NETWORKD_FILE, _MANAGER_FILE, _UNIT, _UNIT_LINK)

_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_SHELL = f"{FOLDER}/busybox sh"
_OUR_INIT = f"{FOLDER}/init"

# cloud-init would take an interface that has a link for the one that wants DHCP.
_UNIT_TEXT = f"""\
[Unit]
Description=Addresses on the job's private networks
DefaultDependencies=no
After=systemd-udev-trigger.service systemd-udevd.service cloud-init-local.service
Before=network.target ssh.service sshd.service dropbear.service
Before=ssh.socket sshd.socket dropbear.socket

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={_SHELL} {FOLDER}/set-up
StandardOutput=journal+console
"""

# What the script has to mount stays out of the image's sight.
_INIT_TEXT = f"""\
#!{_SHELL}
{FOLDER}/busybox unshare -m {_SHELL} {FOLDER}/set-up
exec {{init}} "$@"
"""

_SET_UP = r"""
# Gives each interface in the file `addresses` its address, and waits up to 30 s for the links.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
here=${0%/*}
busybox=$here/busybox

# A bridge or a VLAN may have the same MAC address, but comes later.
find_interface() {
    name=$("$busybox" ip -o link | "$busybox" awk -F '[:@] *' -v mac="link/ether $1 " \
        'index($0, mac) { print $2; exit }')
    [ -n "$name" ]
}

# By its bare name, this shell would run its own modprobe, which reads fewer formats.
load_drivers() {
    modprobe=$("$busybox" which modprobe) || return
    [ -d /sys/bus ] || "$busybox" mount -t sysfs sysfs /sys
    for device in /sys/bus/pci/devices/* /sys/bus/virtio/devices/*; do
        [ -e "$device/modalias" ] && read -r alias <"$device/modalias" || continue
        case $alias in pci:*bc02sc* | virtio:d00000001v*) "$modprobe" -qb "$alias" ;; esac
    done
}

set_up() {
    if ! find_interface "$1"; then
        problems="$problems no interface has the MAC address $1, so the image may lack its driver."
        return
    fi
    "$busybox" ip link set "$name" up
    case $("$busybox" ip -o -4 address show dev "$name") in
    *" $2 "*) ;;
    *) "$busybox" ip address add "$2" broadcast + dev "$name" ||
        problems="$problems $name does not take the address $2." ;;
    esac
    case $("$busybox" ip -o link show dev "$name") in
    *LOWER_UP*) ;;
    *) problems="$problems $name has no link." ;;
    esac
}

# udev cannot rename an interface that is up.
if [ -e /run/udev/control ]; then
    udevadm settle --timeout=60
else
    while read -r mac address; do
        find_interface "$mac" || load_drivers
    done <"$here/addresses"
fi

tries=${1:-150}
while :; do
    problems=
    while read -r mac address; do
        set_up "$mac" "$address"
    done <"$here/addresses"
    [ -n "$problems" ] || exit 0
    [ $((tries -= 1)) -gt 0 ] || break
    "$busybox" usleep 200000
done
echo "cobaltlike: a private network is not up:$problems"
exit 1
"""


def set_up_interfaces(root: RootFolder, interfaces: Mapping[str, str], control_mac: str) -> None:
    """`interfaces` has addresses by MAC. One with an empty address is in no network."""
    root.remove(*FILES)
    for mac, address in interfaces.items():
        _check(mac, address, control_mac)
    if interfaces:
        _keep_managers_away(root, list(interfaces))
    lines = [f"{mac} {address}\n" for mac, address in interfaces.items() if address]
    if not lines:
        return
    root.write(f"{FOLDER}/addresses", "".join(lines))
    root.write(f"{FOLDER}/busybox", BUSYBOX.read_bytes(), 0o755, label="bin_t")
    root.write(f"{FOLDER}/set-up", _SET_UP.lstrip())
    init = next(filter(root.has, ("/sbin/init", "/init")), None)
    if init and root.path(init).name != "systemd":
        root.write(_OUR_INIT, _INIT_TEXT.format(init=init), 0o755)
    else:
        root.write(_UNIT, _UNIT_TEXT)
        root.link(_UNIT_LINK, _UNIT)


def with_init(root: RootFolder, options: str) -> str:
    """A job's kernel options, after the one that starts our script if the image needs that."""
    return f"init={_OUR_INIT} {options}".strip() if root.has(_OUR_INIT) else options


def _check(mac: str, address: str, control_mac: str) -> None:
    if not _MAC.fullmatch(mac):
        raise TaskFailed(Blame.NODE, f"{mac!r} is not a MAC address")
    if mac == control_mac:
        raise TaskFailed(Blame.NODE, f"{mac} is among its ports, but it reaches the head by that")
    try:
        is_sound = not address or IPv4Interface(address).with_prefixlen == address
    except ValueError:
        is_sound = False
    if not is_sound:
        raise TaskFailed(Blame.NODE, f"{address!r} is not an address with the length of a prefix")


def _keep_managers_away(root: RootFolder, macs: list[str]) -> None:
    """Many images run DHCP on every interface, and their boot waits for each."""
    if root.path("/etc/systemd").is_dir():
        match = f"[Match]\nMACAddress={' '.join(macs)}\n"
        root.write(NETWORKD_FILE, f"{match}\n[Link]\nUnmanaged=yes\n")
    if root.has("/usr/sbin/NetworkManager", "/usr/bin/NetworkManager"):
        devices = ",".join(f"mac:{mac}" for mac in macs)
        root.write(_MANAGER_FILE, f"[keyfile]\nunmanaged-devices+={devices}\n")
