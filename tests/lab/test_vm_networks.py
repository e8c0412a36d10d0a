"""Private networks, in lab up --vm."""

import re
import shutil
from pathlib import Path

import pytest
from support import tiny_images
from support.guest_lab import ANN, BOB, PATIENCE_S
from support.lab import eventually
from support.sshd import needs_root

from cobaltlike.lab.vm.images import put
from cobaltlike.lab.vm.parts import Part, Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_S), needs_root]

EXAMPLE = Path(__file__).parents[2] / "examples/client_server.sh"
SSH = Part("usr/bin/ssh", ("openssh-client",))
STAY = "echo measured; until [ -e /tmp/end ]; do sleep 1; done\n"
SERVER, CLIENT = "10.240.0.1", "10.240.0.2"
ADDRESSES = "ip -o -4 address | awk '$2 != \"lo\" { print $4 }'"


def add_image(lab, user, name, with_ssh=False):
    make_tiny_root(root := lab.root / name, parts := Parts(lab.folder / "vm/packages"), name)
    if with_ssh:
        for path, file in {"bin/ssh": parts.file(SSH), **parts.libraries(SSH)}.items():
            put(root / path, file.read_bytes(), 0o755)
    lab.add(user, name, tiny_images.tarball(root, lab.work / f"{name}.tar"))


def start_example(lab):
    """Returns once it has measured. It then stays until it is told to end."""
    (script := lab.work / EXAMPLE.name).write_text(EXAMPLE.read_text() + STAY)
    script.chmod(0o755)
    jobid = int(lab.command(ANN, "qsub", "-t", 90, script, 2))
    keys = lab.keys(ANN, jobid)
    output = lab.work / f"{jobid}.output"

    def has_measured():
        assert lab.job(jobid)["state"] == "running", output.with_suffix(".error").read_text()
        return output.exists() and "measured" in output.read_text()

    eventually(has_measured, PATIENCE_S)
    server, client = lab.job(jobid)["location"]
    said = output.read_text()
    print(said)
    assert said.startswith(f"server: {server} at {SERVER}\nclient: {client}\nround-trip ")
    assert re.search(r"throughput: 2097152 bytes in [\d.]+ s, [\d.]+ Mbit/s", said)
    return jobid, keys, server, client


def end(lab, jobid, keys, node):
    lab.ssh(keys, node, "touch /tmp/end")
    assert lab.wait(jobid)["exit_status"] == 0


def test_the_example_has_its_network_to_itself(guest_lab):
    lab = guest_lab(None, "--nodes=3")
    add_image(lab, ANN, "server", with_ssh=True)
    add_image(lab, ANN, "client")
    add_image(lab, BOB, "other")
    jobid, keys, server, client = start_example(lab)
    other = lab.qsub(BOB, "other", STAY, "-n", 1, "--network", "lan")
    assert [lab.ssh(keys, node, "cat /etc/image") for node in (server, client)] == [
        *("server", "client")
    ]
    assert lab.ssh(keys, client, ADDRESSES).split() == ["10.0.2.15/24", f"{CLIENT}/24"]
    assert lab.ssh(keys, client, "ip route | grep -c eth1") == "1"

    boot_id = "cat /proc/sys/kernel/random/boot_id"
    first_boot = lab.ssh(keys, client, boot_id)
    lab.ssh(keys, client, "sync; (sleep 1; reboot -f) >/dev/null 2>&1 &")
    after_reboot = f"[ $({boot_id}) != {first_boot} ] && echo up && {ADDRESSES}"
    said = eventually(
        lambda: re.match(r"(?s)up\n.*", lab.ssh(keys, client, after_reboot)), PATIENCE_S
    )
    assert said[0].split()[-1] == f"{CLIENT}/24"

    other_keys = lab.keys(BOB, other)
    (outsider,) = lab.job(other)["location"]

    def reached_from(interface):
        """With an address of the outsider's own choice, in the first job's subnet."""
        script = "for name in eth1 eth2; do ip -4 address flush dev $name; done; "
        script += f"ip link set {interface} up; ip address add 10.240.0.77/24 dev {interface}; "
        script += f"for to in {SERVER} {CLIENT}; do ping -c 1 -W 10 $to >/dev/null && echo $to; "
        return lab.ssh(other_keys, outsider, script + "done; echo tried").split()

    assert lab.ssh(other_keys, outsider, ADDRESSES).split()[1:] == [f"{SERVER}/24"]
    assert "100% packet loss" in lab.ssh(other_keys, outsider, f"ping -c 1 -W 10 {CLIENT}")
    assert reached_from("eth1") == reached_from("eth2") == ["tried"]

    # The same probe gets through once the port is put into that VLAN by hand.
    ports = {node: 2 * int(node.removeprefix("node")) - 1 for node in (server, client, outsider)}
    ours, also_ours, theirs = (line.split()[1] for line in lab.switch("read", *ports.values()))
    assert ours == also_ours != theirs != "none"
    lab.switch("set", f"{ports[outsider]}={ours}")
    assert reached_from("eth1") == [SERVER, CLIENT, "tried"]

    end(lab, jobid, keys, server)
    end(lab, other, other_keys, outsider)
    isolated = [f"{port} none" for port in range(1, 7)]
    eventually(lambda: lab.switch("read", *range(1, 7)) == isolated, PATIENCE_S)


def test_debian_has_its_address_when_the_script_starts(debian, guest_lab):
    lab = guest_lab(BOB)
    lab.add(BOB, "debian", shutil.copyfile(debian, lab.work / "source"))
    body = f"{ADDRESSES}; getent hosts $(hostname)-lan; ip route show default | wc -l; "
    body += "networkctl --no-legend | grep -c 'ether .* unmanaged'; "
    body += (
        "systemctl is-active cobaltlike-networks; sudo journalctl -b | grep -c 'ering cycle' || :"
    )
    jobid = lab.qsub(BOB, "debian", body, "-n", 1, "--network", "lan")
    said = lab.output(jobid)
    name = f"{lab.job(jobid)['location'][0]}-lan"
    assert said == ["10.0.2.15/24", f"{SERVER}/24", SERVER, name, "0", "2", "active", "0"]
