"""The labs' switches: their program, their settings, and jobs with networks in a simulated lab."""

import json
import subprocess

import msgspec
import pytest
import yaml
from support.lab import eventually

from cobaltlike.faults import Fault
from cobaltlike.lab import generate_config as config
from cobaltlike.lab import rack, switch
from cobaltlike.lab.faults import NodeFault, set_fault
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.vm import parts, vde


def generate(folder, *assignments, **options):
    options = LabOptions(assignments=["network=", *assignments], **options)
    return generate_config(folder, options)[1].system.networks


@pytest.fixture
def folder(tmp_path_factory):
    generate(folder := Folder(tmp_path_factory.mktemp("lab")), nodes=2)
    folder.run.mkdir()
    return folder


@pytest.fixture
def control(folder, capsys):
    def control(*words, name="switch1"):
        status = switch.main(str(folder.path), name, *words)
        said = capsys.readouterr()
        return said.out.splitlines() if status == 0 else (status, said.err.strip())

    return control


def moves(folder):
    events = map(json.loads, folder.rack_log.read_text().splitlines())
    return [(e["node"], e["port"], e["vlan"]) for e in events if e["event"] == "vlan"]


def test_ports_are_moved_and_only_changes_are_logged(folder, control):
    assert control("set", "1=100", "2=none", "3=100") == control("set", "1=100", "3=none") == []
    assert control("read", "1", "2", "3", "5", "x") == ["1 100", "2 none", "3 none"]
    assert json.loads(folder.vlans("switch1").read_text()) == {"1": 100}
    assert moves(folder) == [
        ("node01", "switch1:1", 100),
        ("node02", "switch1:3", 100),
        ("node02", "switch1:3", None),
    ]
    assert rack._latest_events(folder.rack_log) == {}


def test_a_bad_command_changes_nothing(folder, control):
    assert control("set", "1=100", "5=100") == (1, "there is no port '5'")
    assert "nor a VLAN id" in control("set", "1=100", "2=4095")[1]
    assert "has no switch 'x'" in control("read", name="x")[1]
    assert "usage" in control()[1]
    assert control("read", "1") == ["1 none"]
    folder.vlans("switch1").write_text("[")
    assert "switch1.json is damaged" in control("read", "1")[1]


def test_a_dead_switch_does_not_answer_and_keeps_its_vlans(folder, control):
    control("set", "1=100")
    set_fault(folder, ["switch1"], NodeFault.DEAD)
    assert control("set", "1=none")[0] == control("read", "1")[0] == 69
    with pytest.raises(Fault, match="a switch can only have the fault dead"):
        set_fault(folder, ["switch1"], NodeFault.SLOW)
    set_fault(folder, ["switch1"], NodeFault.NONE)
    assert control("read", "1") == ["1 100"]


def test_a_lab_that_grows_gets_more_ports_and_switches(folder, control):
    generate(folder, nodes=501)
    switches = yaml.safe_load(folder.settings.read_text())["system"]["networks"]["switches"]
    assert [one["ports"] for one in switches.values()] == [["[1-1000]"], ["[1-2]"]]
    control("set", "2=100", name="switch2")
    assert moves(folder) == [("node501", "switch2:2", 100)]
    last = folder.read_wiring().slots()[-1]
    assert (last.switch, list(last.ports)) == ("switch2", [1, 2])


def test_the_switch_stays_out_of_the_settings_once_it_is_removed(folder):
    assert not generate(folder, "system.networks=").switches
    assert not generate(folder, nodes=600, boot_seconds=2).switches


def test_a_lab_of_0_1_0_has_no_switch_and_needs_none(folder, monkeypatch):
    generate(folder, "system.networks=")
    wiring = msgspec.json.decode(folder.wiring.read_bytes())
    del wiring["has_switch"]
    folder.wiring.write_text(json.dumps(wiring))
    assert not generate(folder, nodes=3).switches
    assert not any(slot.ports for slot in folder.read_wiring().slots())
    monkeypatch.setattr(parts, "which", lambda name: name != vde.PROGRAM)
    monkeypatch.setattr(parts, "_BOOT_ROM", folder.wiring)
    parts.check_host(has_switch=False)
    with pytest.raises(Fault, match=r"needs vde_switch: apt install vde-switch$"):
        parts.check_host(has_switch=True)


def test_a_new_lab_of_guests_does_without_vde_switch(tmp_path, monkeypatch, capsys):
    for module in (parts, config):
        monkeypatch.setattr(module, "which", lambda name: name != vde.PROGRAM)
    monkeypatch.setattr(parts, "_BOOT_ROM", tmp_path)
    monkeypatch.setattr(config, "make_images", lambda *arguments: None)
    assert not generate(Folder(tmp_path), vm=True).switches
    assert "apt install vde-switch" in capsys.readouterr().err


@pytest.mark.real
def test_qemu_reaches_the_switch_of_a_deep_lab(tmp_path, program):
    program(vde.PROGRAM)
    generate(folder := Folder(tmp_path / ("deep " * 25)), nodes=1)
    folder.run.mkdir()
    with vde.short_path(folder), rack._start_vde(folder, "switch1", 2):
        qemu = [program(parts.QEMU), "-machine", "none", "-nodefaults", "-display", "none"]
        qemu += ["-monitor", "stdio", "-netdev", f"vde,id=a,sock={vde.sockets(folder)},port=2"]
        subprocess.run(qemu, input=b"quit\n", check=True, capture_output=True)
        short = folder.vde.resolve()
    assert not (short.exists() or folder.vde.is_symlink())


@pytest.mark.real
def test_vde_switch_starts_from_the_file_and_is_what_is_read(folder, control, program):
    program(vde.PROGRAM)
    control("set", "1=100")
    for wanted in ("1 100", "1 none"):  # The second finds the sockets of one that was killed.
        with rack._start_vde(folder, "switch1", 4) as process:
            try:
                folder.vlans("switch1").unlink()
                assert control("read", "1", "4") == [wanted, "4 none"]
                assert control("set", "1=none", "2=101", "3=101") == []
                assert control("read", "1", "2", "3") == ["1 none", "2 101", "3 101"]
                assert "answers 'vlan/create 4094' with" in control("set", "4=4094")[1]
            finally:
                process.kill()
        with pytest.raises(Fault, match="vde_switch ended"):
            rack._require_running(process)


def test_a_job_has_its_vlan_for_as_long_as_it_runs(make_lab):
    lab = make_lab(switch=True, agent=True, nodes=3)
    folder = Folder(lab.folder)
    lab.reach(lab.submit(nodes=3))  # By then, the ports of the new nodes have been isolated.
    calls = lab.root / "calls"
    logged = folder.switch_program.read_text().replace("exec ", f'echo "$2" >>{calls}\nexec ')
    (fresh := lab.root / "control").write_text(logged)
    fresh.chmod(0o755)
    fresh.replace(folder.switch_program)
    assert lab.reach(lab.submit(nodes=3))["exit_status"] == 0
    assert not calls.exists()

    lab.run("cobaltlike", "lab", "fault", lab.folder, "switch1", "dead")
    script = lab.script(f"cat {folder.vlans('switch1')}")
    jobid = int(lab.run("qsub", "-n", 2, "-t", 5, "--network", "lan", script).stdout)
    timeline = [{"jobid": jobid, "events": "*"}]
    eventually(lambda: "it has the fault dead" in str(lab.queue_manager.get_history(timeline)))
    lab.run("cobaltlike", "lab", "fault", lab.folder, "switch1", "none")
    job = lab.reach(jobid)
    during = json.loads((lab.work / f"{jobid}.output").read_text())
    assert list(during.values()) == [100, 100]
    eventually(lambda: len(moves(folder)) == 4)
    assert {node for node, _, _ in moves(folder)} == set(job["location"])
    assert lab.switch("read", *range(1, 7)) == [f"{port} none" for port in range(1, 7)]


def test_an_inspection_learns_the_ports(make_lab):
    lab = make_lab(switch=True, agent=True, nodes=2)
    node = [{"name": "node02", "attributes": "*"}]
    cabled = lab.system.get_resources(node)[0]["attributes"]["ports"]
    assert "ports" not in lab.system.remove_attributes(node, ["ports"])[0]["attributes"]
    lab.run("cobaltlike", "nodes", "inspect", "node02")
    assert lab.system.get_resources(node)[0]["attributes"]["ports"] == cabled
