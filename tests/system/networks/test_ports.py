"""Which ports a node has: what admins write, what LLDP says, and what the settings list."""

import re
from dataclasses import replace

import msgspec
import pytest
from support import fake_switch
from support.fake_switch import stored

from cobaltlike.agent.protocol import Interface
from cobaltlike.config.reader import SettingsError
from cobaltlike.config.settings import parse_settings
from cobaltlike.drivers.switch.switches import MAX_PORTS, switches_from
from cobaltlike.faults import Fault
from cobaltlike.system.networks.ports import MAX_NODE_PORTS, parse_ports, require_networks_in_use

MAC, OTHER_MAC = "02:00:00:00:02:01", "02:00:00:00:02:02"


def set_ports(world, name, text):
    world.system.set_attributes([{"name": name}], {"attributes": {"ports": text}})


def places(world, name):
    return [port.place for port in stored(world, name).ports]


def restart_with(world, networks):
    text = f"system: {{{networks}}}"
    changed = parse_settings(text, world.folder / "new.yaml").system.networks
    system = msgspec.structs.replace(world.settings.system, networks=changed)
    world.settings = msgspec.structs.replace(world.settings, system=system)
    world.restart("system")
    world.wait(10)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("p9", "'p9' in 'ports' is not MAC=SWITCH:PORT"),
        ("zz=sw:p9", "'zz' is not a MAC address"),
        (f"{MAC}=sx:p9", "the settings have no switch 'sx'"),
        (f"{MAC}=sw:p13", "system.networks.switches.sw.ports does not list 'p13'"),
        (f"{MAC}=sw:p9; reload", "is not the name of a port"),
        (f"{MAC}=sw:--all", "is not the name of a port"),
        (f"{MAC}=sw:p9,{OTHER_MAC}=sw:p9", "'ports' has port sw:p9 twice"),
        (f"{MAC}=sw:p9,{MAC}=sw:p10", f"'ports' has MAC address {MAC} twice"),
        (f"{MAC}=sw:p3", "port sw:p3 belongs to n2"),
        ("02-00-00-00-01-03=sw:p9", "MAC address 02:00:00:00:01:03 belongs to n2"),
        ("02:00:00:00:00:01=sw:p9", "MAC address 02:00:00:00:00:01 belongs to n2"),
        ("02:00:00:00:00:00=sw:p9", "the interface that it boots from cannot be in 'ports'"),
    ],
)
def test_wrong_ports_are_refused(world, text, problem):
    with pytest.raises(Fault, match=re.escape(problem)):
        set_ports(world, "n1", text)
    assert places(world, "n1") == ["sw:p1", "sw:p2"]


def test_without_switches_ports_is_an_attribute_like_any_other(make_world):
    world = make_world()
    set_ports(world, "n1", 4)
    assert world.reach(world.submit(attrs={"ports": 4}), "done")["location"] == ["n1"]
    with pytest.raises(Fault, match="the settings have no switch 'sw'"):
        set_ports(world, "n1", f"{MAC}=sw:p1")


def test_ports_stay_until_they_have_left_the_jobs_vlan(world):
    jobid = world.submit(networks=["net"])
    world.reach(jobid, "running")
    with pytest.raises(Fault, match=f"cannot be rewired while job {jobid} is using it"):
        set_ports(world, "n1", f"{MAC}=sw:p9")
    world.switch.down = True
    world.reach(jobid, "done")
    world.wait(300)
    for change in (
        lambda: set_ports(world, "n1", f"{MAC}=sw:p9"),
        lambda: world.system.remove_attributes([{"name": "n1"}], ["ports"]),
        lambda: world.system.remove_resources([{"name": "n1"}]),
    ):
        with pytest.raises(Fault, match="n1: its port sw:p1 may still be in VLAN 100"):
            change()
    world.switch.down = False
    world.wait(70)
    set_ports(world, "n1", f"{MAC}=sw:p9")
    world.wait(5)
    assert world.switch.states["p9"] == "none"


@pytest.mark.parametrize("later", [fake_switch.settings(ports="p[3-12]"), "networks: {}"])
def test_a_port_that_has_left_the_settings_is_the_admins_to_take_out(world, later):
    jobid = world.submit(networks=["net"])
    world.reach(jobid, "running")
    restart_with(world, later)
    world.reach(jobid, "done")
    world.wait(300)
    assert world.switch.members(100) == ["p1"]
    assert "the settings" in world.outages()["switch"]
    assert not stored(world, "n1").in_service
    world.system.remove_attributes([{"name": "n1"}], ["ports"])
    world.wait(70)
    assert stored(world, "n1").in_service
    assert stored(world, "n1").is_free
    assert world.outages() == {}


def test_a_vlan_that_has_left_the_settings_is_given_to_no_port(world):
    world.reach(world.submit(1, 1000, networks=["net"]), "running")
    world.switch.states["p1"] = 7
    restart_with(world, fake_switch.settings(vlans="101"))
    assert world.switch.states["p1"] == 7
    assert "VLAN 100, which has left the settings" in world.outages()["switch"]


def test_a_reload_drops_nothing_from_under_a_job(world):
    world.reach(world.submit(networks=["net"]), "running")
    switch = world.lives["system"].component._parts.switches.switches["sw"]
    nodes = [stored(world, "n1")]
    require_networks_in_use({"sw": replace(switch, ports={"p1"}, vlans={100})}, nodes)
    for switches in ({}, {"sw": replace(switch, ports={"p2"})}, {"sw": replace(switch, vlans={7})}):
        with pytest.raises(Fault, match="must list port sw:p1 and VLAN 100 until the job on n1"):
            require_networks_in_use(switches, nodes)


def inspect(world, name, *neighbours, boot=("", "")):
    cards = [Interface("eth0", world.rack.macs[name], None, *boot)]
    for number, (switch, port) in enumerate(neighbours, 1):
        cards.append(Interface(f"eth{number}", f"02:00:00:00:02:{number:02x}", None, switch, port))
    world.agents.hardware[name] = replace(world.agents.hardware_of(name), interfaces=tuple(cards))
    world.system.inspect_nodes([name])
    world.until(lambda: not world.system.get_hardware([name])[0]["inspecting"])
    world.wait(5)


def test_an_inspection_learns_ports_by_lldp(world):
    world.add_nodes(["n5"])
    inspect(world, "n5", ("sw", "p9"), ("sw", "p10"), boot=("sw", "p11"))
    assert world.node("n5")["attributes"]["ports"] == f"{MAC}=sw:p9,{OTHER_MAC}=sw:p10"
    assert world.switch.sets == [{"p9": "none", "p10": "none"}]


@pytest.mark.parametrize(
    "neighbours",
    [
        [("other", "p9")],
        [("sw", "p13")],
        [("sw", "p9 shutdown")],
        [("sw", "p1")],
        [("sw", "p11")],
        [("sw", "p9"), ("sw", "p9")],
    ],
    ids=["switch", "unlisted", "command", "taken", "the boot port", "twice"],
)
def test_lldp_is_not_taken_at_its_word(world, neighbours):
    world.add_nodes(["n5"])
    inspect(world, "n5", *neighbours, boot=("sw", "p11"))
    assert "cores" in world.node("n5")["attributes"]
    assert (places(world, "n5"), world.switch.sets) == ([], [])


@pytest.mark.parametrize(("text", "kept"), [("", []), (f"{OTHER_MAC}=sw:p10", ["sw:p10"])])
def test_what_an_admin_wrote_wins_over_lldp(world, text, kept):
    world.add_nodes(["n5"], ports=text)
    world.wait(5)
    inspect(world, "n5", ("sw", "p9"))
    assert places(world, "n5") == kept


def read_switches(folder, text):
    settings = parse_settings(f"system: {{networks: {{{text}}}}}", folder / "site.yaml")
    return switches_from(settings.system.networks, None)


def one_switch(keys):
    return f"vlans: 100, switches: {{sw: {{{keys}}}}}"


def test_ports_are_listed_by_name_or_by_range(tmp_path):
    text = one_switch("driver: ovs, lldp_name: sw.lab, ports: ['Gi1/0/[1-2]', eth9]")
    switch = read_switches(tmp_path, text)["sw"]
    assert (switch.ports, switch.lldp_name) == ({"Gi1/0/1", "Gi1/0/2", "eth9"}, "sw.lab")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("switches: {sw: {driver: ovs, ports: p1}}", "'vlans' is required with switches"),
        ("vlans: 100, switches: {'a:b': {}}", "'a:b' is not a name"),
        ("subnets: 8.0.0.0/8", "must be a private range of /20 or larger"),
        ("subnets: 10.0.0.0/24", "must be a private range of /20 or larger"),
        ("subnets: 10.0.0.1/8", "is not an IPv4 network"),
        (one_switch("ports: p1"), "'driver' is required"),
        (one_switch("driver: ovs"), "'ports' is required"),
        (one_switch("driver: ovs, ports: []"), "'ports' must list the ports"),
        (one_switch("driver: ovs, ports: 'Gi 1'"), "'Gi 1' is not the name of a port"),
        (one_switch("driver: ovs, ports: 'p1;reload'"), "is not the name of a port"),
        (one_switch("driver: ovs, ports: p1, port: 2"), "unknown key 'port'"),
        (one_switch("driver: netmiko, ports: p1, host: h, user: u"), "'private_key' is required"),
        (
            one_switch("driver: netmiko, ports: p1, host: h, user: u, private_key: k"),
            "'known_hosts' is required",
        ),
    ],
)
def test_wrong_settings_are_refused(tmp_path, text, problem):
    with pytest.raises(SettingsError, match=re.escape(problem)):
        read_switches(tmp_path, text)


def test_the_setting_moves_the_addresses(make_world):
    world = make_world(nodes=1, settings=fake_switch.settings(more="subnets: 172.20.0.0/16"))
    world.cable(["n1"])
    world.reach(world.submit(networks=["net"]), "running")
    assert stored(world, "n1").attachments[0].address == "172.20.0.1/24"


@pytest.mark.limit("Listed ports of a switch", "drivers.switch.switches.MAX_PORTS")
def test_a_switch_has_a_limit_of_ports(tmp_path):
    text = one_switch("driver: ovs, ports: 'p[1-LAST]'")
    assert read_switches(tmp_path, text.replace("LAST", str(MAX_PORTS)))
    with pytest.raises(SettingsError, match="more than the limit of 1,024"):
        read_switches(tmp_path, text.replace("LAST", str(MAX_PORTS + 1)))


@pytest.mark.limit("Experiment ports of a node", "system.networks.ports.MAX_NODE_PORTS")
def test_a_node_has_a_limit_of_ports():
    entries = [f"02:00:00:00:02:{n:02x}=sw:p{n}" for n in range(MAX_NODE_PORTS + 1)]
    assert len(parse_ports(",".join(entries[1:]))) == MAX_NODE_PORTS
    with pytest.raises(ValueError, match="more than the limit of 16"):
        parse_ports(",".join(entries))
