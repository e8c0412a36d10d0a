"""lab up --vm."""

import lzma
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.lab import Lab, eventually

from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder, Wiring
from cobaltlike.lab.vm.guest import qemu_command
from cobaltlike.lab.vm.parts import DROPBEAR, Parts

PATIENCE_S = 900


@pytest.fixture
def vm_lab(make_lab):
    deadlines = [f"--set=system.pools.default.{k}_timeout={PATIENCE_S}" for k in ("build", "boot")]
    return make_lab("--vm", *deadlines, nodes=2)


def console(lab, node):
    path = lab.folder / "log" / f"{node}.log"
    return path.read_text(errors="replace") if path.exists() else ""


def guests(lab):
    rack = lab.pid("rack")
    children = Path(f"/proc/{rack}/task/{rack}/children").read_text().split()
    return [pid for pid in children if _name_of(pid).startswith("qemu")]


def _name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text()
    except OSError:
        return ""


def submit(lab, node, image, body):
    lab.system.set_attributes([{"name": node}], {"attributes": {"seat": node}})
    script = lab.script(body, f"{image}.sh")
    options = ["-n", 1, "-t", 30, "--kernel", image, "--attrs", f"seat={node}"]
    return int(lab.run("qsub", *options, script).stdout)


@pytest.mark.real
@pytest.mark.timeout(5 * PATIENCE_S)
def test_guests_are_built_and_each_job_sees_its_own_image(vm_lab):
    lab = vm_lab
    body = (
        'cat /etc/image "$COBALT_NODEFILE"; hostname; ls /left-behind; touch /left-behind; exit 3'
    )
    broken = submit(lab, "node02", "broken", "true")
    for image in ("default", "experimental"):
        jobid = submit(lab, "node01", image, body)
        eventually(lambda jobid=jobid: lab.job(jobid)["state"] == "done", 2 * PATIENCE_S)
        assert lab.job(jobid)["exit_status"] == 3, (lab.job(jobid), console(lab, "node01"))
        assert (lab.work / f"{jobid}.output").read_text().split() == [image, "node01", "node01"]
        assert "/left-behind: No such file" in (lab.work / f"{jobid}.error").read_text()
        if image == "default":
            eventually(lambda: "this entry hangs" in console(lab, "node02"), PATIENCE_S)
            assert lab.phases()["node02"] == "building"
            lab.run("qdel", broken)
    lab.settle()
    assert lab.story("node01") == [
        *("on", "build-default", "boot-default", "off"),
        *("on", "build-experimental", "boot-experimental", "off"),
    ]
    assert (lab.story("node02"), guests(lab)) == (["on", "build-broken", "off"], [])


@pytest.mark.real
@pytest.mark.timeout(3 * PATIENCE_S)
def test_faults_reach_a_guest(vm_lab):
    lab = vm_lab
    lab.run("cobaltlike", "lab", "fault", lab.folder, "node01", "no-callback")
    submit(lab, "node01", "default", "true")
    eventually(lambda: "node-done-building: no answer" in console(lab, "node01"), PATIENCE_S)
    assert (lab.phases()["node01"], len(guests(lab))) == ("building", 1)
    lab.run("cobaltlike", "lab", "fault", lab.folder, "node01", "dead")
    eventually(lambda: not guests(lab))
    assert lab.story("node01") == ["on", "build-default"]


def test_missing_programs_are_named_with_their_packages(tmp_path):
    lab = Lab()
    try:
        env = {**os.environ, "PATH": str(tmp_path)}
        done = lab.run("cobaltlike", "lab", "up", lab.folder, "--vm", check=False, env=env)
    finally:
        lab.close()
    assert done.returncode == 1
    assert "apt install qemu-system-x86" in done.stderr and "openssh-client" in done.stderr


def test_a_lab_keeps_its_kind_and_its_limit(tmp_path):
    with pytest.raises(Fault, match="at most 16 virtual machines"):
        generate_config(Folder(tmp_path), LabOptions(nodes=17, vm=True))
    generate_config(Folder(tmp_path), LabOptions())
    with pytest.raises(Fault, match="simulated; use another folder"):
        generate_config(Folder(tmp_path), LabOptions(vm=True))


def test_an_installed_kernel_is_used_with_its_modules_in_order(tmp_path):
    (tmp_path / "boot").mkdir()
    for version in ("6.1.0-9-amd64", "6.1.0-10-amd64"):
        (tmp_path / f"boot/vmlinuz-{version}").touch()
        (modules := tmp_path / "usr/lib/modules" / version).mkdir(parents=True)
    (modules / "a.ko.xz").write_bytes(lzma.compress(b"\0depends=b-1,built_in,c\0"))
    (modules / "b-1.ko").write_bytes(b"\0depends=c\0")
    (modules / "c.ko").write_bytes(b"\0depends=\0")
    kernel = Parts(tmp_path / "cache", installed=tmp_path).kernel()
    assert kernel.image.name == "vmlinuz-6.1.0-10-amd64"
    assert list(kernel.modules(["a", "c"])) == ["c", "b_1", "a"]


def test_a_failed_download_says_what_to_install(tmp_path, monkeypatch):
    (apt := tmp_path / "apt-get").write_text("#!/bin/sh\necho 'E: no network' >&2; exit 100\n")
    apt.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Fault, match=r"E: no network.* apt install dropbear-bin"):
        Parts(tmp_path / "cache", installed=tmp_path).file(DROPBEAR)
    assert not os.listdir(tmp_path / "cache")


@pytest.mark.real
def test_a_part_that_is_not_installed_is_downloaded_once(tmp_path, monkeypatch):
    libraries = Parts(tmp_path / "cache", installed=tmp_path).libraries(DROPBEAR)
    assert libraries["lib/libtomcrypt.so.1"].is_relative_to(tmp_path)
    monkeypatch.delattr(subprocess, "run")
    assert Parts(tmp_path / "cache", installed=tmp_path).file(DROPBEAR).is_relative_to(tmp_path)


def test_guests_reach_only_the_head_and_every_second_has_uefi(tmp_path):
    wiring = Wiring(3, 45, "127.9.0.0", 20000, vm=True)

    def commands(system):
        settings = parse_settings(
            f"network: {{folder: n, host: head}}\nsystem: {system}", tmp_path / "file"
        ).system
        return [qemu_command(slot, wiring, Folder(tmp_path), settings) for slot in wiring.slots()]

    def reach(command):
        network = command[command.index("-netdev") + 1]
        assert ",restrict=on," in network
        return re.findall(r"guestfwd=tcp:10.0.2.100:(\d+)-cmd:[^,]* (node\d+) (\d+)", network)

    boot = "boot: [{folder: a}, {driver: grub, folder: b}]"
    new = commands(f"{{{boot}, callback: {{address: 127.9.0.1}}, agent: {{port: 7007}}}}")
    assert ["-bios" in command for command in new] == [False, True, False]
    ports = [("8260", "20000"), ("7007", "7007"), ("8262", "8262")]
    assert reach(new[1]) == [(called, "node02", port) for called, port in ports]
    as_in_0_1_0 = commands("{boot: {folder: a}}")[1]
    assert "-bios" not in as_in_0_1_0 and reach(as_in_0_1_0) == [("8260", "node02", "20000")]
