"""Scripts' limits, as a real kernel enforces them under a real systemd.

That needs a guest, since a test may not get the controllers of its own host.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import cobaltlike
from cobaltlike.admin.install import SHIPPED
from cobaltlike.lab.vm.parts import BUSYBOX, QEMU, Parts

FOLDERS = "bin dev proc sys run tmp lib/systemd lib64 usr/bin py/bin etc/systemd"
PROGRAMS = ["/lib/systemd/systemd", "/usr/bin/systemctl", "/usr/bin/systemd-run"]
UNITS = {
    "check.target": "Wants=check.service",
    "cobaltlike-forker.service": """[Service]
Type=notify
KillMode=process
ExecStart=/py/bin/python -m cobaltlike.forker /run/site /run/site 0 refuse-root - 67108864 20
""",
    "check.service": """Wants=cobaltlike-forker.service
After=cobaltlike-forker.service
[Service]
ExecStart=/py/bin/python /scope_guest.py
ExecStopPost=/bin/poweroff -f
""",
}
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
exec /lib/systemd/systemd --unit=check.target
"""
UNUSED = "test", "site-packages", "idlelib", "lib2to3", "config-*", "ensurepip", "*.opt-?.pyc"


def add_programs(root, programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for path in re.findall(r"(/\S+) \(0x", listing):
        folder = root / ("lib64" if "ld-linux" in path else "lib")
        shutil.copy(path, folder)


@pytest.fixture(scope="module")
def guest_files(tmp_path_factory):
    """The kernel, and an initramfs with systemd, this Python and the forker."""
    parts, root = Parts(Path.home() / ".cache/cobaltlike/packages"), tmp_path_factory.mktemp("root")
    for folder in FOLDERS.split():
        (root / folder).mkdir(parents=True)
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    library = Path(sysconfig.get_path("stdlib"))
    ours = shutil.copytree(
        library, root / "py/lib" / library.name, ignore=shutil.ignore_patterns(*UNUSED)
    )
    shutil.copytree(Path(cobaltlike.__file__).parent, ours / "cobaltlike")
    copies = {"/py/bin/python": sys.executable, "/bin/busybox": parts.file(BUSYBOX)}
    copies["/scope_guest.py"] = Path(__file__).with_name("scope_guest.py")
    for inside, source in (copies | {path: path for path in PROGRAMS}).items():
        shutil.copy(source, f"{root}{inside}")
    add_programs(root, [sys.executable, *PROGRAMS, *library.glob("lib-dynload/*.so")])
    (units := root / "etc/systemd/system").mkdir()
    shutil.copy(SHIPPED / "systemd/system/cobalt_scripts.slice", units)
    for name, text in UNITS.items():
        output = "StandardOutput=tty\nStandardError=tty\n" * name.endswith(".service")
        (units / name).write_text(f"[Unit]\nDefaultDependencies=no\n{text}\n{output}")
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nann:x:1000:1000::/tmp:/bin/sh\n")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    pack = "find . | bin/busybox cpio -o -H newc -R 0:0 >../initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True, capture_output=True)
    return parts.kernel().image, root.parent / "initrd"


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("unified", [1, 0])
def test_a_script_meets_its_limits_and_nothing_else_does(guest_files, program, unified):
    kernel, initrd = guest_files
    options = f"console=ttyS0 quiet loglevel=0 panic=-1 systemd.unified_cgroup_hierarchy={unified}"
    command = [program(QEMU), "-accel", "tcg", "-m", "1024", "-nodefaults", "-display", "none"]
    command += ["-no-reboot", "-serial", "stdio", "-kernel", kernel, "-initrd", initrd]
    said = subprocess.run(
        [*command, "-append", options], stdin=subprocess.DEVNULL, capture_output=True, timeout=800
    ).stdout.decode(errors="replace")
    assert "RESULTS" in said, said
    ran = json.loads(re.search(r"RESULTS (.*)", said)[1])

    for name in ("first", "second", "last", "bystander"):
        assert ran[name]["reason"] == "the script exited with status 0"
    assert ran["hog"]["status"] == 137
    for name, words in (
        ("hog", "killed for lack of memory on the head node, where a script may use 64M"),
        ("forks", "no more processes or threads on the head node, where a script may have 20"),
    ):
        assert words in ran[name]["reason"] and words in ran[name]["log"]

    in_turn = [ran[name] for name in ("first", "second", "hog", "forks", "last")]
    assert len({one["shepherd"] for one in in_turn}) == 1
    assert ran["first"]["scope"] == ran["second"]["scope"] == ran["hog"]["scope"]
    assert len({ran[name]["scope"] for name in ("hog", "forks", "last", "bystander")}) == 4

    assert "cannot give the script a scope" in ran["unconfined"]["reason"]
    assert not ran["unconfined"]["has_run"]


def test_without_systemd_a_script_stays_in_the_forkers_control_group(forker):
    forker.kill()
    forker.start(more=["--config=none", "67108864", "20"])
    forker.run("cat /proc/self/cgroup")
    assert forker.ending() == (0, None, "the script exited with status 0")
    assert forker.read("stdout") == Path("/proc/self/cgroup").read_text()
