"""Installed away from the checkout, the product builds its ramdisk and runs guests."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support.guest_lab import BOB, FIRMWARE, NODES, PATIENCE_S, GuestLab, add_tiny, on_node

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_S)]


@pytest.fixture(params=["wheel", "repository"])
def programs(request, open_folder):
    """The `bin` of a new environment, which has only what the package asks for."""
    source = request.getfixturevalue(request.param)
    venv.create(home := open_folder / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, source if source.is_file() else f"git+file://{source}"], check=True)
    return home / "bin"


def test_a_managed_image_runs_on_bios_and_uefi(programs, guest_lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # Nothing is built yet.
    monkeypatch.setattr(GuestLab, "programs", programs)
    where = [programs / "python", "-c", "import cobaltlike; print(cobaltlike.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(programs.parent))
    subprocess.run([programs / "cobaltlike", "ramdisk", "agent"], check=True)
    assert {"vmlinuz", "initrd"} <= {path.name for path in Path("agent").iterdir()}

    lab = guest_lab(BOB)
    assert Path(f"/proc/{lab.pid('system')}/cmdline").read_text().startswith(str(programs))
    add_tiny(lab, BOB, "tar")
    jobs = [lab.qsub(BOB, "tar", f"cat /etc/image; {FIRMWARE}", *on_node(lab, n)) for n in NODES]
    assert list(map(lab.output, jobs)) == [["tar", "bios"], ["tar", "uefi"]]
