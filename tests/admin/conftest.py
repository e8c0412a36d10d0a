import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

_LEFTOVERS = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist")


@pytest.fixture(scope="session")
def wheel(pytestconfig, tmp_path_factory):
    """By way of an sdist, and from a copy, so that nothing left from an earlier build gets in."""
    folder = tmp_path_factory.mktemp("wheel") / "source"
    shutil.copytree(pytestconfig.rootpath, folder, symlinks=True, ignore=_LEFTOVERS)
    subprocess.run([sys.executable, "-m", "build"], cwd=folder, check=True)
    (built,) = folder.glob("dist/*.whl")
    return built


@pytest.fixture
def open_folder():
    """One that other users can enter, unlike pytest's."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    folder = Path(tempfile.mkdtemp(prefix="site-", dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def repository(pytestconfig, tmp_path_factory):
    """A bare clone, whose last commit is the checkout as it is now."""
    root, folder = pytestconfig.rootpath, tmp_path_factory.mktemp("repository")
    if not (root / ".git").exists():
        pytest.skip("this is no clone")
    subprocess.run(["git", "clone", "--quiet", "--bare", "--no-local", root, folder], check=True)
    git = ["git", f"--git-dir={folder}", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    on_a_branch = "update-ref refs/heads/now HEAD", "symbolic-ref HEAD refs/heads/now"
    for step in (*on_a_branch, "add --all", "commit --quiet --allow-empty --message=now"):
        subprocess.run([*git, "--work-tree=.", *step.split()], cwd=root, check=True)
    return folder
