"""Makes a written image belong to one run on one node. It can be done again for another run."""

import json
import re
import uuid
from typing import NamedTuple

from cobaltlike.agent.image_root.accounts import set_up_accounts
from cobaltlike.agent.image_root.other_nodes import list_nodes
from cobaltlike.agent.image_root.private_networks import NETWORKD_FILE, set_up_interfaces
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.image_root.ssh_servers import set_up_ssh
from cobaltlike.agent.protocol import Access

_NETWORK_FILE = "/etc/systemd/network/90-cobaltlike.network"
_NETWORKD_UNIT = "systemd-networkd.service"
_SEED = "/var/lib/cloud/seed/nocloud"
# The last file in the folder wins. The script that picks a data source reads only this layout.
_CLOUD_FILE = "/etc/cloud/cloud.cfg.d/zz-cobaltlike.cfg"
_CLOUD_SETTINGS = """\
datasource_list: [ NoCloud ]
datasource: {NoCloud: {fs_label: null, seedfrom: null}}
users: []
disable_root: false
ssh_authorized_keys: []
ssh_pwauth: false
locale: false
manage_etc_hosts: false
ssh_deletekeys: false
ssh_genkeytypes: [ed25519]
"""


class Network(NamedTuple):
    """How the ramdisk is connected."""

    mac: str
    resolv_conf: str


def configure(root: RootFolder, access: Access, network: Network) -> None:
    root.write("/etc/hostname", f"{access.hostname}\n")
    if not root.read("/etc/hosts").strip():
        root.write("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
    root.write("/etc/machine-id", f"{uuid.uuid4().hex}\n", 0o444)
    root.remove("/var/lib/systemd/random-seed")
    if root.has("/var/lib/dbus/machine-id"):
        root.link("/var/lib/dbus/machine-id", "/etc/machine-id")
    if not root.path("/var/tmp").is_dir():  # A job's working folder goes there.
        root.own_folder("/var/tmp", 0o1777, (0, 0), "tmp_t")
    set_up_accounts(root, access)
    set_up_ssh(root, access)
    list_nodes(root, access)
    set_up_interfaces(root, access.interfaces, network.mac)
    has_our_network = _set_up_network(root, network)
    if root.has("/etc/cloud/cloud.cfg", "/usr/bin/cloud-init"):
        _seed_cloud_init(root, access, network.mac, has_our_network)


def _set_up_network(root: RootFolder, network: Network) -> bool:
    """DHCP by systemd-networkd, if the image has that and no setup of its own."""
    resolv_conf = root.top / "etc/resolv.conf"
    is_managed = root.path("/etc/resolv.conf") != resolv_conf
    if not is_managed and "nameserver" not in root.read("/etc/resolv.conf"):
        heading = "# cobaltlike wrote this file. With this line, `images save` leaves it out.\n"
        root.write("/etc/resolv.conf", heading + network.resolv_conf)
    units = (f"{lib}/systemd/system/{_NETWORKD_UNIT}" for lib in ("/usr/lib", "/lib"))
    unit = next(filter(root.has, units), None)
    if not unit or _has_own_network(root):
        return False
    dhcp = "[Network]\nDHCP=ipv4\n\n[DHCPv4]\nClientIdentifier=mac\nUseHostname=no\n"
    root.write(_NETWORK_FILE, f"[Match]\nMACAddress={network.mac}\n\n{dhcp}")
    root.link(f"/etc/systemd/system/multi-user.target.wants/{_NETWORKD_UNIT}", unit)
    return True


def _has_own_network(root: RootFolder) -> bool:
    ifupdown = ("/etc/network/interfaces", *root.names("/etc/network/interfaces.d"))
    return bool(
        set(root.names("/etc/systemd/network", "*.network")) - {_NETWORK_FILE, NETWORKD_FILE}
        or root.names("/etc/netplan", "*.yaml")
        or root.has("/usr/sbin/NetworkManager", "/usr/sbin/wicked")
        or any(re.search(r"(?m)^[ \t]*iface[ \t]+(?!lo\b)\S", root.read(name)) for name in ifupdown)
    )


def _seed_cloud_init(root: RootFolder, access: Access, mac: str, has_our_network: bool) -> None:
    root.remove(*(f"/var/lib/cloud/{name}" for name in ("instance", "instances", "data", "seed")))
    meta_data = {"instance-id": access.instance_id, "local-hostname": access.hostname}
    root.write(f"{_SEED}/meta-data", json.dumps(meta_data) + "\n")
    root.write(f"{_SEED}/user-data", access.user_data or "#cloud-config\n{}\n", 0o600)
    # Or it would guess which interface wants DHCP. The image's own `network` setting still wins.
    control = {"match": {"macaddress": mac}, "dhcp4": True}
    network_config = {"version": 2, "ethernets": {"eth0": control}}
    root.write(f"{_SEED}/network-config", json.dumps(network_config) + "\n")
    network = "network: {config: disabled}\n" if has_our_network else ""
    root.write(_CLOUD_FILE, _CLOUD_SETTINGS + network)
    root.remove("/etc/cloud/ds-identify.cfg")  # It could name another data source.
    if access.user_data:
        root.remove("/etc/cloud/cloud-init.disabled")
