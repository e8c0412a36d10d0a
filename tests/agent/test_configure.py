"""What is written into an image, and what is read from it to start it."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
import yaml

from cobaltlike.agent.image_root.configure import Network, configure
from cobaltlike.agent.image_root.kernels import command_line, newest_kernel
from cobaltlike.agent.image_root.root_folder import MAX_TEXT, RootFolder
from cobaltlike.agent.machine import Partition
from cobaltlike.agent.protocol import Access
from cobaltlike.agent.storage.file_systems import FileSystem, fitted_fstab
from cobaltlike.agent.work import TaskFailed

NETWORK = Network("02:00:00:00:00:01", "nameserver 192.0.2.1\n")
ROOT = FileSystem(Partition(1, 0, 0, "p-1"), "ext4", "u-1", "root")
IMAGE = {
    "bin/sh": "",
    "usr/sbin/dropbear": "",
    "etc/passwd": "root:x:0:0::/root:/bin/false\nold::1000:1000::/srv/old:/bin/sh\n",
    "etc/shadow": "root:!:1:0:9:7::1:\nold:$6$hash:1::::::\n",
    "etc/group": "root:x:0:\nold:x:1000:\n",
    "etc/ssh/ssh_host_rsa_key": "baked",
    "etc/dropbear/dropbear_rsa_host_key": "baked",
    "root/.ssh/authorized_keys2": "baked",
    "srv/old/.ssh/authorized_keys": "baked",
}


def add(root, files):
    for name, text in files.items():
        (root.top / name).parent.mkdir(parents=True, exist_ok=True)
        (root.top / name).write_text(text)


def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def root(tmp_path, monkeypatch):
    if os.geteuid():
        monkeypatch.setattr(os, "chown", lambda *arguments: None)
    root = RootFolder(tmp_path / "image")
    add(root, IMAGE)
    return root


@pytest.fixture
def access(tmp_path, program):
    run(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    pair = ((tmp_path / name).read_text() for name in ("key", "key.pub"))
    return Access("node01", "ada", 1000, ("ssh-ed25519 ADA",), *pair, "run-1")


def test_only_the_latest_owner_has_a_way_in(root, access):
    configure(root, replace(access, user="eve", uid=None, authorized_keys=("baked",)), NETWORK)
    first_id = root.read("/etc/machine-id")
    configure(root, access, NETWORK)
    assert not [f for f in root.top.rglob("*") if f.is_file() and b"baked" in f.read_bytes()]
    for home in ("/root", "/home/ada"):
        assert root.read(f"{home}/.ssh/authorized_keys") == "ssh-ed25519 ADA\n"
    assert root.read("/etc/passwd").splitlines() == [
        "root:x:0:0::/root:/bin/sh",
        "ada:x:1000:1002::/home/ada:/bin/sh",
        "old:x:1000:1000::/srv/old:/bin/sh",
        "eve:x:1001:1001::/home/eve:/bin/sh",
    ]
    assert {line.split(":")[1] for line in root.read("/etc/shadow").splitlines()} == {"*"}
    assert "root:*:::::::" in root.read("/etc/shadow")
    assert root.read("/etc/machine-id") != first_id
    assert root.path("/var/tmp").stat().st_mode & 0o7777 == 0o1777


def test_sudo_accepts_the_rule(root, access, program):
    configure(root, replace(access, user="Ada.L"), NETWORK)
    rule = root.path("/etc/sudoers.d/zz-cobaltlike")
    assert "parsed OK" in run(program("visudo"), "-cf", rule)
    assert "Ada.L" in rule.read_text()


def test_openssh_lets_root_in_by_key_whatever_the_image_said(root, access, program):
    own = "permitrootlogin=no\nAllowUsers old\nX11Forwarding yes\n"
    own += "Match all\n PasswordAuthentication yes\n"
    add(root, {"etc/ssh/sshd_config": own})
    configure(root, access, NETWORK)
    once = root.read("/etc/ssh/sshd_config")
    configure(root, access, NETWORK)
    assert root.read("/etc/ssh/sshd_config") == once
    key = root.path("/etc/ssh/cobaltlike_host_key")
    # As root it insists on /run/sshd even for -T.
    own_run = 'mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"'
    prefix = [] if os.geteuid() else ["unshare", "-m", "sh", "-c", own_run, "sh"]
    said = run(*prefix, program("sshd"), "-T", "-f", root.path("/etc/ssh/sshd_config"), "-h", key)
    assert "permitrootlogin without-password" in said or "rootlogin prohibit-password" in said
    assert "passwordauthentication no" in said and "x11forwarding yes" in said
    assert "allowusers" not in said


def test_dropbear_reads_the_host_key(root, access, program):
    configure(root, access, NETWORK)
    key = root.path("/etc/dropbear/dropbear_ed25519_host_key")
    assert access.host_public_key.split()[1] in run(program("dropbearkey"), "-y", "-f", key)


def test_links_never_lead_out_of_the_image(root, access, tmp_path):
    outside = RootFolder(tmp_path / "outside")
    add(outside, {"hostname": "ours", "ada/.ssh/authorized_keys": "ours"})
    before = sorted(outside.top.rglob("*"))
    (root.top / "home").symlink_to(outside.top)
    (root.top / "etc/hostname").symlink_to(outside.top / "hostname")
    (root.top / "etc/sudoers.d").symlink_to("../../outside")
    os.mkfifo(root.top / "etc/hosts")
    configure(root, access, NETWORK)
    assert sorted(outside.top.rglob("*")) == before
    assert {file.read_text() for file in before if file.is_file()} == {"ours"}
    assert root.read("/etc/hostname") == "node01\n"
    assert "ADA" in root.read("/home/ada/.ssh/authorized_keys")


def test_loop_of_links_and_bad_name_are_refused(root, access):
    with pytest.raises(TaskFailed, match="cannot be the name"):
        configure(root, replace(access, user="a:0\n"), NETWORK)
    (root.top / "home").symlink_to("/home")
    with pytest.raises(TaskFailed, match="loop of links"):
        configure(root, access, NETWORK)


@pytest.mark.limit("A settings file within an image", "agent.image_root.root_folder.MAX_TEXT")
def test_settings_file_has_a_limit(root):
    os.truncate(root.path("/etc/group"), MAX_TEXT)
    assert len(root.read("/etc/group")) == MAX_TEXT
    os.truncate(root.path("/etc/group"), MAX_TEXT + 1)
    with pytest.raises(TaskFailed, match="over 16 MiB"):
        root.read("/etc/group")


def test_cloud_init_gets_a_seed_and_no_other_source(root, access):
    add(root, {"etc/cloud/cloud.cfg": "", "var/lib/cloud/seed/nocloud-net/user-data": "old"})
    configure(root, replace(access, user_data="#!/bin/sh\n"), NETWORK)
    (seed,) = root.names("/var/lib/cloud/seed")
    assert root.read(f"{seed}/user-data") == "#!/bin/sh\n"
    assert json.loads(root.read(f"{seed}/meta-data"))["instance-id"] == "run-1"
    settings = yaml.safe_load(root.read("/etc/cloud/cloud.cfg.d/zz-cobaltlike.cfg"))
    assert settings["datasource_list"] == ["NoCloud"]
    assert settings["ssh_deletekeys"] is settings["disable_root"] is False


@pytest.mark.parametrize(
    ("interfaces", "is_added"), [("iface lo inet", True), ("iface e0 ", False)]
)
def test_dhcp_is_added_where_the_image_has_no_network(root, access, interfaces, is_added):
    add(root, {"lib/systemd/system/systemd-networkd.service": ""})
    add(root, {"etc/network/interfaces": interfaces})
    configure(root, access, NETWORK)
    assert (NETWORK.mac in root.read("/etc/systemd/network/90-cobaltlike.network")) is is_added
    unit = "/etc/systemd/system/multi-user.target.wants/systemd-networkd.service"
    assert root.has(unit) is is_added


def test_fstab_names_our_disk_and_no_other():
    found = [ROOT, FileSystem(Partition(2, 0, 0, "p-2"), "xfs", "u-2", "boot")]
    own = "/dev/vda3 / xfs inode64\n/dev/vda2 /boot xfs ro\n/dev/sdb1 none swap sw\n"
    own += "UUID=AB-CD /boot/efi vfat ro 0 1\ntmpfs /tmp tmpfs"
    lines = fitted_fstab(own, ROOT, found)
    assert lines == [
        "UUID=u-1 / ext4 defaults 0 1",
        "UUID=u-2 /boot xfs ro",
        "# /dev/sdb1 none swap sw",
        "UUID=AB-CD /boot/efi vfat ro,nofail 0 1",
        "tmpfs /tmp tmpfs",
    ]
    assert fitted_fstab("\n".join(lines), ROOT, found) == lines


def test_newest_kernel_is_started_with_its_own_initrd(root):
    names = [
        "vmlinuz-6.9",
        "vmlinuz-6.10",
        "vmlinuz-7-rescue",
        "initrd.img-6.9",
        "initramfs-6.10.img",
    ]
    add(root, {f"boot/{name}": "" for name in names})
    assert [file.name for file in newest_kernel(root)] == ["vmlinuz-6.10", "initramfs-6.10.img"]
    line = command_line(ROOT, "", False, "cobaltlike.pin=1 console=ttyS1", "quiet")
    assert line == "root=PARTUUID=p-1 rw rootwait console=ttyS1 quiet"


def test_without_root_nothing_of_an_earlier_run_or_of_the_image_gives_it(root, access):
    add(
        root, {"etc/group": "root:x:0:\ndocker:x:99:old,ada\n", "etc/gshadow": "docker:!:ada:ada\n"}
    )
    configure(root, access, NETWORK)
    configure(root, replace(access, gives_root=False), NETWORK)
    assert not root.has("/root/.ssh/authorized_keys", "/root/.ssh/authorized_keys2")
    assert root.read("/home/ada/.ssh/authorized_keys") == "ssh-ed25519 ADA\n"
    assert "PermitRootLogin no" in root.read("/etc/ssh/sshd_config").splitlines()
    assert "docker:x:99:old\n" in root.read("/etc/group")
    assert "docker:!::\n" in root.read("/etc/gshadow")


@pytest.mark.parametrize("ids", ["0:1000", "1000:0", "1000:6"])
def test_an_account_that_is_as_good_as_root_in_the_image_fails_there(root, access, ids):
    add(root, {"etc/passwd": f"ada:x:{ids}:::\n", "etc/group": "disk:x:6:\n"})
    with pytest.raises(TaskFailed, match="ada would have root's rights in this image"):
        configure(root, replace(access, gives_root=False), NETWORK)
    configure(root, access, NETWORK)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can show sudo other rules")
@pytest.mark.parametrize("own_rule", ["", "ALL ALL=(ALL:ALL) NOPASSWD: ALL\n"])
def test_real_sudo_obeys_only_where_root_is_given(root, access, program, own_rule):
    add(root, {"etc/sudoers": f"root ALL=(ALL) ALL\n@includedir /etc/sudoers.d\n{own_rule}"})
    script = 'for name in sudoers sudoers.d; do mount --bind "$0/etc/$name" /etc/$name; done; "$@"'
    ask = program("sudo"), "-l", "-U", "nobody", "/bin/true"
    for gives_root in (True, False, True):
        configure(root, replace(access, user="nobody", gives_root=gives_root), NETWORK)
        command = ["unshare", "-m", "sh", "-ec", script, root.top, *ask]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.stdout, "syntax" in done.stderr) == ("/bin/true\n" * gives_root, False)
