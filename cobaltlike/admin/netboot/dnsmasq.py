"""Runs dnsmasq as the settings say, and keeps it in step with the file of hosts.

dnsmasq holds an address for the MAC address that leased it, even once it has reread its hosts. So
the DHCP server is started anew after a change, and TFTP has its own process, which goes on.
"""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path
from typing import NoReturn

from cobaltlike.admin.netboot.interfaces import address_on
from cobaltlike.admin.netboot.loaders import served
from cobaltlike.config.imaging import Netboot
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.ramdisk.debian import which

_POLL_S = 0.2
_TRANSFERS = 1000  # At once. Each BMC has its own queue, so a large job's nodes all boot together.
_COMMON = (
    *("keep-in-foreground", "conf-file=/dev/null", "pid-file=", "log-facility=-", "user=nobody"),
    *("port=0", "no-hosts", "no-resolv", "bind-interfaces", "except-interface=lo"),
)


def serve(settings: Settings) -> NoReturn:
    if (netboot := settings.system.netboot) is None:
        raise Fault("the settings have no system.netboot; 'cobaltlike setup --netboot' adds it")
    head = address_on(netboot.interface, settings.system.callback.address)
    for_dhcp = list(_dhcp_options(settings, netboot, head))
    for_tftp = ["enable-tftp", f"tftp-root={served(settings)[0]}", f"tftp-max={_TRANSFERS}"]
    with _running(netboot, for_tftp) as tftp:
        while True:
            version = _version(settings.dhcp_hosts_file)
            with _running(netboot, for_dhcp) as dhcp:
                while _version(settings.dhcp_hosts_file) == version:
                    time.sleep(_POLL_S)
                    for name, process in (("TFTP", tftp), ("DHCP", dhcp)):
                        if (status := process.poll()) is not None:
                            raise Fault(f"the dnsmasq for {name} ended with status {status}")


def _dhcp_options(settings: Settings, netboot: Netboot, head: IPv4Interface) -> Iterator[str]:
    network = head.network
    discover = settings.system.agent is not None and settings.system.agent.discover
    yield from (f"dhcp-hostsfile={settings.dhcp_hosts_file}", "leasefile-ro")
    # A node's firmware, ramdisk and image each give another client id.
    yield from ("dhcp-ignore-clid", f"dhcp-lease-max={min(network.num_addresses, 1 << 20)}")
    if not discover:
        yield "dhcp-ignore=tag:!known"
    if netboot.proxy:
        yield f"dhcp-range={network.network_address},proxy,{network.netmask}"
    else:
        yield f"dhcp-range={network.network_address},static,{network.netmask},12h"
        yield "dhcp-authoritative"
        if discover:
            yield f"dhcp-range=tag:!known,{_last_eighth(network)},{network.netmask},10m"
    for name, loader in served(settings)[1].items():
        for number in loader.architectures:
            if netboot.proxy:
                tag = "" if discover else "tag:known,"
                yield f"pxe-service={tag}{number},cobaltlike,{loader.program},{head.ip}"
            else:
                yield f"dhcp-match=set:{name},option:client-arch,{number}"
        if not netboot.proxy:
            yield f"dhcp-boot=tag:{name},{loader.program},,{head.ip}"
    yield from netboot.options


def _last_eighth(network: IPv4Network) -> str:
    return f"{network[-max(network.num_addresses // 8, 2)]},{network[-2]}"


def _version(file: Path) -> tuple[int, int] | None:
    try:
        found = file.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns


@contextmanager
def _running(netboot: Netboot, options: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    if not (program := which("dnsmasq")):
        raise Fault("dnsmasq is not installed: apt install dnsmasq-base")
    words = (*_COMMON, f"interface={netboot.interface}", *options)
    with subprocess.Popen([program, *(f"--{word}" for word in words)]) as process:
        try:
            yield process
        finally:
            process.terminate()
