"""A rack that was set up by the guide of 0.1.0, and is upgraded by the changelog's commands.

It runs under systemd, with two guests behind BMCs.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from configparser import ConfigParser
from textwrap import dedent

import pytest
from admin.container import PYTHON, Container
from admin.test_guide import BMC, NODE
from support.guest_lab import PACKAGES, copy_ramdisk_cache
from support.lab import eventually

from cobaltlike import __version__
from cobaltlike.lab.vm.parts import Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root, pack_root
from cobaltlike.ramdisk.build import build_ramdisk

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(5400)]

RELEASE = "f242eeb"
PATIENCE_S = 2400

#: A test has no terminal, and the container has no mirror.
STAND_INS = {
    "python3 -m venv": f"{PYTHON} -m venv",
    "read -rsp 'Password: ' word": "word=sesame",
    "examples/debian-image/make-image default 10.1.0.1 /dev/sda ann": (
        "/opt/cobaltlike/bin/python -P /srv/make_image.py"
    ),
    "head.example.org": "localhost",
    "allow-erase": "allow-erase --yes",
}
#: What Debian's packages would bring. The tiny image comes by TFTP, so nginx has nothing to do.
HEAD = r"""
ip link add eth1 type bridge; ip address add 10.1.0.1/16 dev eth1; ip link set eth1 up
mkdir /dev/net; mknod /dev/net/tun c 10 200
mkdir -p /etc/network/interfaces.d /etc/dnsmasq.d /etc/nginx/conf.d
ln -s /bin/true /usr/local/sbin/apt; ln -s /bin/true /usr/local/sbin/ifup
unit() { printf '[Service]\nExecStart=%s\n' "$2" >/etc/systemd/system/$1.service; }
unit dnsmasq '/usr/sbin/dnsmasq -k --conf-dir=/etc/dnsmasq.d'; unit nginx /bin/true
printf '[global]\nno-index = true\nfind-links = /srv/wheels\n' >/srv/pip.conf
useradd --create-home ann; useradd --create-home bob
runuser -u bob -- ssh-keygen -q -t ed25519 -N '' -f ~bob/.ssh/id_ed25519
git clone --quiet /srv/repository /root/clone
"""
#: The entry image of the old release's own lab of guests, with an account for each user.
MAKE_IMAGE = """
import pwd, shutil, subprocess
from pathlib import Path
from cobaltlike.lab.furnish import _GUEST_ENTRY
from cobaltlike.lab.vm import images

parts, root, served = images.Parts(Path("/srv/packages")), Path("/srv/root"), Path("/tftpboot/vm")
images._put(served / "vmlinuz", parts.kernel().image.read_bytes())
images._put(served / "initrd", images._initramfs(Path("/srv/initrd"), parts, parts.kernel()))
images._fill_disk(root, parts, Path("/dev/null"))
(root / "etc/image").write_text("default\\n")
(root / "var/tmp").mkdir(parents=True)
(root / "var/tmp").chmod(0o1777)
for user in map(pwd.getpwnam, ("ann", "bob")):
    with (root / "etc/passwd").open("a") as passwd:
        print(*user[:6], "/bin/sh", sep=":", file=passwd)
    subprocess.run(["cp", "-a", "--parents", user.pw_dir, root], cwd="/", check=True)
    keys = root / user.pw_dir[1:] / ".ssh"
    shutil.copy(keys / "id_ed25519.pub", keys / "authorized_keys")
images._put(served / "default.gz", images._disk(root, Path("/srv/disk")))
for stage, extra in ("build", " lab.build=default cobaltlike.head=10.1.0.1"), ("boot", ""):
    entry = _GUEST_ENTRY.format(stage=stage, extra=extra)
    Path(f"/tftpboot/pxelinux.cfg/{stage}-default").write_text(entry)
"""
UNTIL_TOLD = """#!/bin/sh
echo before; echo left-by-$(id -un) >>~/mark; sync
until [ -e ~/go ]; do sleep 1; done
echo after; exit $1
"""
GREETING = '#!/bin/sh\necho $(id -un) $(cat /etc/image) $WORD $COBALT_ARRAY_INDEX "$@"\n'
#: What must be the same afterwards, by the daemon and the method that tell it.
KEPT = {
    ("queue-manager", "get_history"): (
        "jobid user state queue nodes walltime command args location submittime starttime "
        "endtime exit_status outcome user_hold admin_hold all_dependencies project jobname kernel"
    ),
    ("queue-manager", "get_queues"): "name state maxtime users",
    ("scheduler", "get_reservations"): "name res_id start duration cycle users partitions",
    ("system", "get_resources"): "name functional scheduled attributes queue jobid phase",
}


class Site(Container):
    def shell(self, script, user="root", check=True):
        """In a login shell, and for root in the clone."""
        for real, stand_in in STAND_INS.items():
            script = script.replace(real, stand_in)
        start = "cd ~/clone; export PIP_CONFIG_FILE=/srv/pip.conf\n" if user == "root" else ""
        login = ("runuser", "--login", user, "--shell=/bin/bash")
        return self.run(*login, "-c", f"set -e\n{start}{script}", check=check).stdout.strip()

    def script(self, name, text):
        self.path(f"/srv/{name}").write_text(text)
        self.path(f"/srv/{name}").chmod(0o755)

    def qsub(self, user, arguments):
        return self.shell(f"qsub -n 1 -t 120 {arguments}", user)

    def output(self, user, jobid):
        path = self.path(f"/home/{user}/{jobid}.output")
        return path.read_text().split() if path.exists() else []

    def record(self, jobid):
        return json.loads(self.shell(f"cobaltlike history {jobid} --json"))

    def state(self):
        found = {}
        for (daemon, method), fields in KEPT.items():
            query = shlex.quote(json.dumps([dict.fromkeys(fields.split(), "*")]))
            found[method] = json.loads(self.shell(f"cobaltlike call {daemon} {method} {query}"))
            assert found[method]
        return found

    def accounting(self):
        logs = sorted(self.path("/var/lib/cobaltlike/accounting").glob("2*"))
        return "".join(log.read_text() for log in logs)


def blocks(text, first, last):
    """The commands between two headings."""
    part = text[text.index(first) : text.index(last)]
    return [dedent(block) for block in re.findall(r"::\n\n((?:    .*\n)+)", part)]


@pytest.fixture(scope="session")
def wheels(repository, pytestconfig, tmp_path_factory):
    """What pip would download, for this release and for the old one."""
    if subprocess.run(["git", "-C", repository, "cat-file", "-e", RELEASE]).returncode:
        pytest.skip("this clone lacks the commit of 0.1.0")
    folder = tmp_path_factory.mktemp("wheels")
    (setup := ConfigParser()).read(pytestconfig.rootpath / "setup.cfg")
    wanted = [*setup["options"]["install_requires"].split(), "setuptools", "wheel"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-qqw", folder, *wanted], check=True)
    return folder


@pytest.fixture
def site(repository, wheels, tmp_path):
    build_ramdisk(tmp_path / "ramdisk")  # Fills the cache.
    make_tiny_root(tmp_path / "tiny", Parts(PACKAGES))
    (tmp_path / "container").mkdir()
    site = Site(tmp_path / "container", patience_s=PATIENCE_S)
    try:
        site.boot()
        copies = {repository: "/srv/repository", wheels: "/srv/wheels", PACKAGES: "/srv/packages"}
        for source, target in copies.items():
            shutil.copytree(source, site.path(target), symlinks=True)
        copy_ramdisk_cache(site.path("/root/.cache/cobaltlike/ramdisk"))
        pack_root(tmp_path / "tiny", site.path("/srv/tiny.tar"))
        site.script("make_image.py", MAKE_IMAGE)
        site.script("until-told", UNTIL_TOLD)
        site.script("greet", GREETING)
        site.run("sh", "-ec", HEAD)
        for n in (1, 2):
            (folder := site.path(f"/srv/node{n}")).mkdir()
            for name, text in BMC.items():
                (folder / name).write_text(text.format(n=n, firmware=""))
            site.run("sh", "-ec", NODE.format(n=n))
        yield site
        print(site.journal(), site.shell("cat -v /srv/node?/console", check=False))
    finally:
        site.close()


def install_the_old_release(site, has_login_nodes):
    guide = site.shell(f"git reset --quiet --hard {RELEASE}; cat docs/admin.rst")
    for commands in blocks(guide, "1. Install", "8. The first job"):
        site.shell(commands)
    first_job, the_rest = blocks(guide, "8. The first job", "9. Login nodes")
    assert "node01\ndefault\n" in site.shell(first_job, "ann")
    site.shell(the_rest)
    if has_login_nodes:
        site.shell(*blocks(guide, "9. Login nodes", "Man pages"))
    assert site.shell("cobaltlike --version") == "cobaltlike 0.1.0"


def files(package):
    paths = (path for path in package.rglob("*.py") if path.is_file())
    return {path.relative_to(package): path.read_bytes() for path in paths}


@pytest.mark.parametrize("has_login_nodes", [True, False], ids=["login-nodes", "head-alone"])
def test_a_busy_site_is_upgraded_and_loses_nothing(site, has_login_nodes, pytestconfig):
    changelog = (pytestconfig.rootpath / "CHANGELOG.rst").read_text()
    upgrade, when_idle = blocks(changelog, "Upgrading from 0.1.0", "Managed images and erased")
    install_the_old_release(site, has_login_nodes)
    on_node = site.qsub("ann", "/srv/until-told 0")
    on_head = site.qsub("bob", "--mode head /srv/until-told 7")
    running = {"ann": on_node, "bob": on_head}
    eventually(lambda: all(site.output(*job) for job in running.items()), PATIENCE_S)
    dependent = site.qsub("ann", f"--dependencies {on_node} --env WORD=kept /srv/greet")
    held = site.qsub("ann", "-h -A physics /srv/greet held")
    array = site.qsub("bob", "--array 1-2 /srv/greet")
    deleted = site.qsub("bob", "/srv/greet")
    site.shell(f"qdel {deleted}", "bob")
    site.shell("cqadm --addq short; cqadm --setq 'maxtime=30 users=bob' short")
    site.shell("setres -n class -s +2d -d 3h -c 7d -u ann:bob 'node[01-02]'")
    over_tls = "COBALTLIKE_SERVER=https://localhost:8256 qstat"
    if has_login_nodes:
        for user in ("ann", "bob"):
            site.shell(f"cobaltlike token new --save; {over_tls}", user)
        site.shell("cobaltlike token revoke --user bob")
    state, accounting = site.state(), site.accounting()

    site.shell("git pull --quiet")
    advice = site.shell(upgrade).partition("Next, as root:\n")[2].partition("\n\n")[0]
    for step in advice.replace("/opt/cobaltlike/bin/", "").splitlines():
        assert step.strip() in upgrade + when_idle
    assert advice
    assert site.shell("cobaltlike --version") == f"cobaltlike {__version__}"
    (installed,) = site.path("/opt/cobaltlike/lib").glob("*/site-packages/cobaltlike")
    assert sorted(files(installed)) == sorted(files(site.path("/root/clone/cobaltlike")))
    assert files(installed) == files(site.path("/root/clone/cobaltlike"))
    assert site.state() == state
    if has_login_nodes:
        assert held in site.shell(over_tls, "ann")
        assert "token" in site.shell(f"! {over_tls} 2>&1", "bob")

    (node,) = site.record(on_node)["location"]
    site.shell(f"ssh -o StrictHostKeyChecking=no 10.1.1.{node[-1]} touch go", "ann")
    site.shell("touch go", "bob")
    site.shell(f"cqwait {on_node} {on_head}", check=False)
    assert [site.record(job)["exit_status"] for job in running.values()] == [0, 7]
    assert [site.output(*job) for job in running.items()] == [["before", "after"]] * 2
    disk = site.path(f"/srv/node{node[-1]}/disk")
    assert b"left-by-ann" in disk.read_bytes()
    eventually(lambda: {n["phase"] for n in site.state()["get_resources"]} == {"off"}, PATIENCE_S)
    assert site.shell(when_idle).endswith("no problems found")

    site.shell(f"cobaltlike images add own /srv/tiny.tar; qrls {held}", "ann")
    new = site.qsub("ann", "--image own /srv/greet new")
    assert int(new) == int(deleted) + 1
    site.shell(f"cqwait {dependent} {held} '{array}' {new}")
    first = int(array.removesuffix("[]"))
    assert site.output("ann", dependent) == ["ann", "default", "kept"]
    assert site.output("ann", held) == ["ann", "default", "held"]
    assert [site.output("bob", first + n) for n in (0, 1)] == [["bob", "default", i] for i in "12"]
    assert site.output("ann", new) == ["ann", "tiny", "new"]
    assert b"left-by-ann" not in disk.read_bytes()
    ran = [job for job in range(1000, int(new) + 1) if job != int(deleted)]
    eventually(lambda: site.accounting().count(";E;") >= len(ran))  # The file lags by a second.
    assert sorted(map(int, re.findall(r";E;(\d+);", site.accounting()))) == ran
    assert accounting and site.accounting().startswith(accounting)
    assert site.shell("cobaltlike doctor").endswith("no problems found")
    assert "Traceback" not in site.journal()
