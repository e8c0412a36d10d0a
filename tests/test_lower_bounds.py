"""The oldest release that setup.cfg allows of each dependency is enough."""

import os
import shutil
import subprocess
import tempfile
import venv
from configparser import ConfigParser
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def oldest(requirement):
    """`rich>=13` as `rich==13`. One without a lower bound stays as it is."""
    bounds = [each.version for each in Requirement(requirement).specifier if each.operator == ">="]
    return f"{requirement.partition('>=')[0]}=={bounds[0]}" if bounds else requirement


def pins():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = setup["options"]["install_requires"] + setup["options.extras_require"]["test"]
    return [oldest(line) for line in lines.splitlines() if line]


@pytest.fixture
def folder():
    """Open to all, since tests in namespaces hide whatever else is in a closed folder above us."""
    with tempfile.TemporaryDirectory(prefix="lower-bounds-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_plain_tests_pass_with_each_dependency_at_its_lower_bound(folder):
    # Installing writes into the source tree, so this works on a copy.
    left_out = shutil.ignore_patterns(".git", ".venv", ".*_cache", "build")
    source = shutil.copytree(ROOT, folder / "source", ignore=left_out)
    # With links, since one test forbids programs in /tmp.
    venv.create(folder / "venv", symlinks=True, with_pip=True)
    programs = folder / "venv" / "bin"
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*arguments):
        command = [programs / "python", "-m", *arguments]
        return subprocess.run(command, cwd=source, env=environment).returncode

    assert run("pip", "install", "--quiet", "--editable", ".", *pins()) == 0
    assert run("pytest", "--numprocesses", "3", "--dist", "loadgroup") == 0
