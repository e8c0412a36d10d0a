"""What `cobaltlike doctor` says about the disk loaders."""

import pytest

from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import boot
from cobaltlike.admin.doctor.imaging import check
from cobaltlike.config.settings import parse_settings
from cobaltlike.drivers.boot.grub import Grub
from cobaltlike.lab.simulated_agent import make_disk_loaders


@pytest.fixture
def findings(tmp_path):
    (tmp_path / "agent").mkdir()
    for name in ("vmlinuz", "initrd"):
        (tmp_path / "agent" / name).touch()

    def findings(start_by, ramdisk="agent"):
        text = f"boot: {{folder: {tmp_path}/pxelinux.cfg}}, agent: {{ramdisk: '{ramdisk}'}}"
        text = f"system: {{{text}, pools: {{old: {{start_by: {start_by}}}}}}}"
        return list(check(parse_settings(text, tmp_path / "test.yaml"), []))

    return findings


def test_a_pool_that_starts_by_reboot_needs_them(findings, tmp_path):
    (finding,) = findings("reboot")
    assert finding.problem.endswith(".efi, so no managed image can start in the pool old")
    assert (finding.remedy, finding.is_warning) == (f"cobaltlike ramdisk {tmp_path}/agent", False)
    make_disk_loaders(tmp_path / "agent")
    assert findings("reboot") == []


def test_any_other_only_has_no_fallback(findings):
    (finding,) = findings("kexec")
    assert finding.is_warning and "a kexec that fails" in finding.problem


def test_the_head_cannot_read_them_from_a_url(findings):
    assert findings("kexec", "http://head/agent") == []
    assert "is a URL" in findings("reboot", "http://head/agent")[0].problem


def test_a_signed_grub_needs_a_grub_cfg_that_leads_to_the_nodes_files(tmp_path):
    (folder := tmp_path / "grub").mkdir()
    text = f"system: {{boot: {{driver: grub, folder: {folder}}}}}\nrun_dir: {tmp_path}"
    settings = parse_settings(text, tmp_path / "test.yaml")

    def complains():
        found = boot.check(settings, Account.of(settings))
        return any("does not lead to each node's own file" in one.problem for one in found)

    (folder / "grub.cfg").write_text("exit")
    assert not complains()
    (tmp_path / "grubx64.efi").write_bytes(b"MZ normal (memdisk)/grub.cfg")
    assert complains()
    (folder / "grub.cfg").rename(folder / "default")
    Grub(Grub.Settings(folder), None).prepare_folder()
    assert not complains()


@pytest.mark.parametrize(
    ("text", "is_found"),
    [("\ufeffDEFAULT a\n", True), ("DEFAULT a\rLABEL a\r", True), ("DEFAULT a\r\n", False)],
)
def test_an_entry_that_was_saved_in_a_way_that_no_loader_reads(tmp_path, text, is_found):
    (tmp_path / "boot-a").write_bytes(text.encode())
    text = f"system: {{boot: {{folder: {tmp_path}}}}}\nrun_dir: {tmp_path}"
    settings = parse_settings(text, tmp_path / "test.yaml")
    found = boot.check(settings, Account.of(settings))
    assert any("loaders cannot read" in one.problem for one in found) is is_found
