"""Reads every listed port of every switch. Nothing is changed."""

from collections.abc import Iterator, Mapping
from ipaddress import ip_address

from cobaltlike.admin.doctor import Finding
from cobaltlike.config.private_networks import NetworkSettings
from cobaltlike.drivers.switch import SwitchError
from cobaltlike.drivers.switch.switches import Switch
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.networks.ports import written_ports
from cobaltlike.timing.waiting import together

_AREA = "switches"


async def check(
    switches: Mapping[str, Switch], settings: NetworkSettings, nodes: list[Node]
) -> list[Finding]:
    read = await together(_read(name, switch) for name, switch in switches.items())
    findings = [*filter(None, read), *_unlisted_ports(switches, nodes)]
    return [*findings, *_shared_addresses(settings, nodes)] if switches else findings


async def _read(name: str, switch: Switch) -> Finding | None:
    key = f"system.networks.switches.{name}"
    try:
        states = await switch.read()
    except SwitchError as error:
        return Finding(_AREA, f"{name} {error}", f"Check {key}, and the switch itself.")
    if missing := switch.ports - states.keys():
        remedy = f"In {key}.ports, spell each port as the switch does."
        return Finding(_AREA, f"{name} has no port {some_of(missing)}", remedy)
    return None


def _unlisted_ports(switches: Mapping[str, Switch], nodes: list[Node]) -> Iterator[Finding]:
    unlisted = {
        port.place: node.name
        for node in nodes
        for port in written_ports(node)
        if port.switch not in switches or port.name not in switches[port.switch].ports
    }
    if unlisted:
        problem = (
            f"the settings do not list {some_of(unlisted)}, which the attribute 'ports' of"
            f" {some_of(set(unlisted.values()))} names, so nothing keeps those ports isolated"
        )
        remedy = "List them under system.networks.switches, or take them out of the attribute."
        yield Finding(_AREA, problem, remedy)


def _shared_addresses(settings: NetworkSettings, nodes: list[Node]) -> Iterator[Finding]:
    ips = {node.name: as_ip(node.address) for node in nodes}
    if inside := [name for name, ip in ips.items() if ip and ip_address(ip) in settings.subnets]:
        problem = f"jobs' networks use {settings.subnets}, as does the address of {some_of(inside)}"
        yield Finding(_AREA, problem, "Set system.networks.subnets to a range that is unused here.")
