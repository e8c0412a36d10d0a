"""What a release would ship: a wheel, built from the sdist."""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

# With the systemd tests, so that the wheel is built once.
pytestmark = [pytest.mark.real, pytest.mark.xdist_group("systemd"), pytest.mark.timeout(600)]


def test_the_wheel_has_every_file_of_the_package_and_what_its_links_lead_to(wheel, pytestconfig):
    root, expected = pytestconfig.rootpath, {}
    for folder, _, names in os.walk(root / "cobaltlike", followlinks=True):
        for path in (Path(folder, name) for name in names if "__pycache__" not in folder):
            expected[str(path.relative_to(root))] = path.read_bytes()
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
        assert sorted(names) == sorted(expected)
        assert [name for name in names if archive.read(name) != expected[name]] == []
    assert {
        "cobaltlike/dashboard/page/index.html",
        "cobaltlike/forker/remote/node.sh",
        "cobaltlike/lab/vm/node-done-building.sh",
        "cobaltlike/admin/etc/systemd/system/cobaltlike.target",
    } <= {*names}


def test_the_demo_and_setup_run_from_the_wheel_in_a_fresh_environment(wheel, tmp_path):
    venv.create(home := tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel], check=True)

    def run(*command):
        env = {"PATH": f"{home}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done
        return done.stdout

    assert run("python", "-c", "import cobaltlike as c; print(c.__file__)").startswith(str(home))
    assert "1002.output: job 1002 has 8 node(s)" in run("cobaltlike", "demo")
    run("cobaltlike", "setup", "--root", "site")
    unit = tmp_path / "site/etc/systemd/system/cobaltlike-system.service"
    assert f"ExecStart={home}/bin/cobaltlike serve system" in unit.read_text()
    assert run("qsub", "--help").startswith("usage: qsub")
