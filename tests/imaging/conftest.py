import tempfile
from pathlib import Path

import pytest
from support import tiny_images

from cobaltlike.imaging.convert import convert


@pytest.fixture
def root(tmp_path):
    return tiny_images.root_folder(tmp_path / "root")


@pytest.fixture
def converted(tmp_path):
    """Converts a path, or a file with these bytes."""

    def run(source):
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        if isinstance(source, bytes):
            (scratch / "source").write_bytes(source)
            source = scratch / "source"
        return convert(str(source), scratch)

    return run


@pytest.fixture
def disk_tools(program):
    for name in ("mke2fs", "debugfs", "sfdisk"):
        program(name)
