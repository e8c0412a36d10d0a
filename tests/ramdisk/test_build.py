"""cobaltlike ramdisk, when it cannot build one."""

import pytest

from cobaltlike.cli.admin.ramdisk import main
from cobaltlike.faults import Fault


def test_missing_firmware_folder_is_refused(tmp_path):
    with pytest.raises(Fault, match="nothing is not a folder"):
        main("ramdisk", [str(tmp_path), "--firmware", str(tmp_path / "nothing")])


def test_failure_of_apt_is_named_and_the_old_ramdisk_stays(tmp_path, monkeypatch):
    (tmp_path / "initrd").write_text("old")
    (tmp_path / "apt-cache").write_text("#!/bin/sh\necho 'E: No packages found' >&2; exit 100\n")
    (tmp_path / "apt-cache").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Fault, match=r"No packages found.*try apt update"):
        main("ramdisk", [str(tmp_path), "--cache", str(tmp_path / "cache")])
    assert (tmp_path / "initrd").read_text() == "old"
