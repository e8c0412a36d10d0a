"""The admin guide's own commands, under systemd, for one BIOS guest and one UEFI guest."""

import re
from textwrap import dedent

import pytest
from admin.container import Container
from admin.test_systemd import install_package
from support.guest_lab import copy_ramdisk_cache

from cobaltlike.lab.vm.parts import Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root, pack_root
from cobaltlike.ramdisk.build import build_ramdisk, default_cache

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(1500)]

#: A test has no terminal, and the container has no mirror.
STAND_INS = {
    "systemd-ask-password": "echo sesame",
    "images build debian default": "images add default /srv/tiny.tar",
}
HEAD = """
ip link add eth1 type bridge; ip address add 10.1.0.1/16 dev eth1; ip link set eth1 up
mkdir /dev/net; mknod /dev/net/tun c 10 200
ln -s /opt/venv/bin/qsub /opt/venv/bin/cqwait /usr/local/bin/
useradd --create-home ann
"""
NODE = """
cd /srv/node{n}; chmod +x chassis; truncate -s 200M disk; printf 'left behind' | dd of=disk \
    bs=1M seek=150 conv=notrunc
ip tuntap add tap{n} mode tap; ip link set tap{n} master eth1 up; ip address add 10.0.1.{n} dev lo
systemd-run -p WorkingDirectory=$PWD ipmi_sim -c lan.conf -f commands -s . -n
"""
BMC = {
    "lan.conf": """\
name "bmc"
set_working_mc 0x20
startlan 1
  addr 10.0.1.{n} 623
  priv_limit admin
  allowed_auths_admin md5
  guid 0123456789abcdef0123456789abcdef
endlan
chassis_control "/srv/node{n}/chassis"
user 2 true "admin" "sesame" admin 10 md5
""",
    "commands": "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 1 0x80 1 1\nmc_enable 0x20\n",
    "chassis": """\
#!/bin/sh
case "$*" in
"get power") systemctl -q is-active node{n} && echo power:1 || echo power:0 ;;
"get boot") echo boot:pxe ;;
"set power 0") systemctl -q stop node{n} || true ;;
"set power 1") systemctl -q is-active node{n} || systemd-run -qG -u node{n} qemu-system-x86_64 \
    -nodefaults -display none -accel tcg -cpu qemu64,+rdrand -m 512 {firmware} \
    -chardev file,id=log,path=/srv/node{n}/console,append=on -serial chardev:log \
    -drive if=virtio,format=raw,discard=unmap,file=/srv/node{n}/disk \
    -netdev tap,id=n,ifname=tap{n},script=no,downscript=no \
    -device virtio-net-pci,netdev=n,mac=02:00:00:00:00:0{n},bootindex=1 ;;
esac
""",
}


@pytest.fixture
def head(wheel, tmp_path):
    build_ramdisk(tmp_path / "ramdisk")  # Fills the cache.
    make_tiny_root(tmp_path / "tiny", Parts(default_cache().with_name("packages")))
    (tmp_path / "container").mkdir()
    head = Container(tmp_path / "container", patience_s=1200)
    try:
        head.boot()
        install_package(head, wheel)
        copy_ramdisk_cache(head.path("/root/.cache/cobaltlike/ramdisk"))
        pack_root(tmp_path / "tiny", head.path("/srv/tiny.tar"))
        head.run("sh", "-ec", HEAD)
        for n, firmware in ((1, ""), (2, "-bios /usr/share/ovmf/OVMF.fd")):
            (folder := head.path(f"/srv/node{n}")).mkdir()
            for name, text in BMC.items():
                (folder / name).write_text(text.format(n=n, firmware=firmware))
            head.run("sh", "-ec", NODE.format(n=n))
        yield head
        print(head.journal(), head.run("sh", "-c", "cat -v /srv/node?/console", check=False).stdout)
    finally:
        head.close()


def commands(guide):
    steps = guide.partition("2. Set up the head")[2].partition("6. Login nodes")[0]
    script = dedent("".join(re.findall(r"::\n\n((?:    .*\n)+)", steps)))
    return re.findall(r"(?s)[^\n]*<<'END'.*?\nEND\n|.*?[^\\]\n", script)


def test_ten_commands_lead_to_a_first_job_on_a_mixed_rack(head, pytestconfig):
    steps = commands((pytestconfig.rootpath / "docs/admin.rst").read_text())
    assert len(steps) <= 10
    for step in steps:
        for real, stand_in in STAND_INS.items():
            step = step.replace(real, stand_in)
        said = head.run("bash", "-ec", step).stdout
    assert said in ("node01\n", "node02\n")
    for n in (1, 2):
        assert b"left behind" not in head.path(f"/srv/node{n}/disk").read_bytes()
        assert b"lab: running" in head.path(f"/srv/node{n}/console").read_bytes()
    assert "sent /tftpboot/grub/cobaltlike.efi to 10.1.1.2" in head.journal()
