import os
import threading

import pytest

from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.boot.grub import Grub
from cobaltlike.drivers.boot.ipxe import Ipxe
from cobaltlike.drivers.boot.pxelinux import Pxelinux

MAC = "aa:bb:cc:00:11:22"
LOADERS = {
    Pxelinux: ("01-aa-bb-cc-00-11-22", "DEFAULT a\nLABEL a\n KERNEL k\n APPEND ro\n"),
    Grub: ("grub.cfg-01-aa-bb-cc-00-11-22", "linux k ro\nboot\n"),
    Ipxe: ("aa-bb-cc-00-11-22.ipxe", "#!ipxe\nkernel k ro\nboot\n"),
}


@pytest.fixture(params=LOADERS)
def driver(request, tmp_path):
    for entry in ("build-a", "boot-a"):
        (tmp_path / entry).write_text(LOADERS[request.param][1])
    return request.param(request.param.Settings(tmp_path), None)


@pytest.fixture
def file(driver, tmp_path):
    return tmp_path / LOADERS[type(driver)][0]


def test_without_options_the_file_is_a_link_to_the_entry(driver, file):
    assert not driver.is_selected(MAC, "boot-a")
    driver.select(MAC, "boot-a")
    assert os.readlink(file) == "boot-a"
    assert driver.is_selected(MAC, "boot-a")
    assert not driver.is_selected(MAC, "build-a")
    assert not driver.is_selected(MAC, "boot-a", "quiet")


def test_options_leave_the_entry_alone_and_nothing_behind(driver, file, tmp_path):
    entry = (tmp_path / "boot-a").read_text()
    for options in ("", "a=1", "b=2"):
        driver.select(MAC, "boot-a", options)
    assert file.read_text().startswith(entry.replace(" ro", " ro b=2"))
    assert driver.selection(MAC) == ("boot-a", "b=2")
    chosen = [driver.is_selected(MAC, "boot-a", options) for options in ("", "a=1", "b=2")]
    assert chosen == [False, False, True]
    assert (sorted(os.listdir(tmp_path)), driver.images()) == (
        sorted(["build-a", "boot-a", file.name, *driver.shared_files]),
        ["a"],
    )
    driver.select(MAC, "boot-a")
    assert (driver.selection(MAC), file.read_text()) == (("boot-a", ""), entry)


def test_a_copy_is_stale_once_its_entry_changes(driver, tmp_path):
    driver.select(MAC, "boot-a", "quiet")
    (entry := tmp_path / "boot-a").write_text(entry.read_text().replace(" ro", " rw"))
    assert not driver.is_selected(MAC, "boot-a", "quiet")


def test_the_tftp_server_can_read_a_copy_whatever_our_umask(driver, file):
    umask = os.umask(0o077)
    try:
        driver.select(MAC, "boot-a", "quiet")
    finally:
        os.umask(umask)
    assert file.stat().st_mode & 0o777 == 0o644


def test_a_node_never_finds_its_file_missing_or_half_written(driver, file):
    choices = [("build-a", ""), ("boot-a", "quiet")]
    driver.select(MAC, *choices[1])
    whole = file.stat().st_size
    flips = threading.Thread(target=lambda: [driver.select(MAC, *one) for one in choices * 50])
    flips.start()
    while flips.is_alive():
        assert file.lstat().st_size in (len("build-a"), whole)
    assert driver.is_selected(MAC, *choices[1])


def test_an_entry_without_a_kernel_refuses_options_and_the_old_choice_stays(driver, tmp_path):
    assert driver.takes_options("a")
    (tmp_path / "boot-a").write_text("exit\n")
    assert not any(map(driver.takes_options, ["a", "missing"]))
    driver.select(MAC, "build-a")
    with pytest.raises(BootError, match="boot-a starts no kernel"):
        driver.select(MAC, "boot-a", "quiet")
    assert driver.is_selected(MAC, "build-a")


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(BootError, match=r"the boot folder .*/gone is away: No such file"):
        Pxelinux(Pxelinux.Settings(tmp_path / "gone"), None).select(MAC, "boot-a")


def test_forgetting_takes_only_our_own_files(driver, file):
    for options in ("", "quiet"):
        driver.select(MAC, "boot-a", options)
        driver.disk_loader(MAC).touch()
        driver.forget(MAC)
        assert not (os.path.lexists(file) or driver.disk_loader(MAC).exists())
    file.write_text("the site's")
    driver.forget(MAC)
    assert file.exists()


def test_a_sites_own_grub_cfg_is_kept(tmp_path):
    (tmp_path / "grub.cfg").write_text("mine")
    Grub(Grub.Settings(tmp_path), None).select(MAC, "boot-a")
    assert (tmp_path / "grub.cfg").read_text() == "mine"


@pytest.mark.parametrize(
    ("included", "expected"),
    [
        ("MENU TITLE Rack\nINCLUDE more", "KERNEL k\n  APPEND X"),
        ("APPEND root=/dev/sda", "KERNEL k\n  APPEND root=/dev/sda X"),
        ("DEFAULT b\nLABEL b\nKERNEL other", None),
    ],
)
def test_pxelinux_includes_count_but_get_no_options(tmp_path, included, expected):
    (folder := tmp_path / "pxelinux.cfg").mkdir()
    (tmp_path / "more").write_text(included)
    (folder / "boot-a").write_text("DEFAULT a\nINCLUDE /more\nLABEL a\nKERNEL k\n")
    driver = Pxelinux(Pxelinux.Settings(folder), None)
    assert driver.takes_options("a") is bool(expected)
    if expected:
        driver.select(MAC, "boot-a", "X")
        assert expected in (folder / LOADERS[Pxelinux][0]).read_text()


# What stands between < and > is added by the driver. Without it, the entry takes no options.
@pytest.mark.parametrize(
    ("loader", "text"),
    [
        (Pxelinux, "default a\r\nlabel a\r\n\tlinux k.img\r\n\tappend ro< X>\r\n# caf\xe9\r\n"),
        (Pxelinux, "DEFAULT a\nLABEL a\nKERNEL k<\n  APPEND X>\nINITRD i"),
        (Pxelinux, "APPEND ro\nDEFAULT a\nLABEL a\nKERNEL k<\n  APPEND ro X>\n"),
        (Pxelinux, "APPEND ro\nDEFAULT a\nLABEL a\nKERNEL k\nAPPEND -<\n  APPEND X>\n"),
        (Pxelinux, "DEFAULT b\nLABEL a\nKERNEL k\nAPPEND 1\nLABEL b\nKERNEL k\nAPPEND 2< X> -- 3"),
        (Pxelinux, "DEFAULT k initrd=i< X>\n"),
        (Pxelinux, "LABEL a\nKERNEL k\nAPPEND ro< X>\nTEXT HELP\nappend nothing\nENDTEXT\n"),
        (Pxelinux, "DEFAULT menu.c32\nLABEL a\nLABEL b\nMENU DEFAULT\nLINUX k\nAPPEND< X>"),
        (Pxelinux, "DEFAULT a\nLABEL a\nLOCALBOOT 0\nLABEL rescue\nKERNEL k\n"),
        (Pxelinux, "DEFAULT a\nLABEL a\nKERNEL chain.c32\nAPPEND hd0\n"),
        (Pxelinux, "DEFAULT a\nLABEL a\n# KERNEL k\nCOM32 chain.c32\nAPPEND hd0\n"),
        (Pxelinux, "DEFAULT menu\nONTIMEOUT b\nLABEL a\nKERNEL k\nLABEL b\nKERNEL k\nAPPEND 1< X>"),
        (Pxelinux, "DEFAULT gone< X>\nONTIMEOUT b\nLABEL b\nKERNEL k\nAPPEND 1< X>"),
        (Pxelinux, "DEFAULT a\nONTIMEOUT b\nLABEL a\nKERNEL k\nAPPEND< X>\nLABEL b\nLOCALBOOT 0"),
        (Pxelinux, "DEFAULT a\nPROMPT 1\nONTIMEOUT b\nLABEL a\nKERNEL k\nLABEL b\nLOCALBOOT 0"),
        (Pxelinux, "UI menu.c32\nDEFAULT a\nONTIMEOUT b\nLABEL a\nKERNEL k\nLABEL b\nLOCALBOOT 0"),
        (Pxelinux, "UI vesamenu\nDEFAULT b\nLABEL a\nMENU DEFAULT\nLABEL b\nLINUX k\nAPPEND< X>"),
        (Pxelinux, "DEFAULT m\nLABEL a\nKERNEL k\nAPPEND< X>\nLABEL m\nKERNEL menu.c32"),
        (Pxelinux, "DEFAULT menu.c32 other.cfg\nLABEL a\nKERNEL k"),
        (Pxelinux, "DEFAULT menu\nMENU BEGIN\nLABEL a\nMENU DEFAULT\nKERNEL k\nMENU END"),
        (Pxelinux, "DEFAULT a\nLABEL a\nKERNEL chain\nAPPEND hd0"),
        (Pxelinux, "ALLOWOPTIONS 0\nDEFAULT k ro"),
        (Grub, "linux /k ro\rboot\r"),
        (Grub, "menuentry disk { exit }\nmenuentry a { linux /k }"),
        (Grub, "set default=1\nmenuentry disk { exit }\nmenuentry a { linux /k< X> }"),
        (Grub, "default='a b'\nmenuentry disk { exit }\nmenuentry 'a b' { linux /k< X> }"),
        (Grub, "set default=d\nmenuentry a { linux /k }\nmenuentry Disk --id d { chainloader +1 }"),
        (Grub, "default=1\nmenuentry a { linux /k }\nmenuentry setup { fwsetup }"),
        (Grub, "submenu s {\n menuentry disk { exit }\n menuentry a { linux /k }\n}"),
        (Grub, "set default=$saved\nmenuentry a { linux /k }\nmenuentry disk { exit }"),
        (Ipxe, "#!ipxe\nitem a\nitem d\nchoose -d d x && goto ${x}\n:d\nexit\n:a\nkernel k\nboot"),
        (Ipxe, "#!ipxe\nitem -k a a A\nitem d\nchoose x\ngoto ${x}\n:d\nexit\n:a\nkernel k< X>"),
        (Grub, "menuentry 'linux k' {\n linuxefi (tftp)/k ro< X> # why\n initrd /i\n}\n"),
        (Grub, 'menuentry a { linux /k ip=${net_default_ip} a="b; c"< X>; initrd /i; }'),
        (Grub, "linux /k \\\n  ro< X>\r\nboot\r\n"),
        (Grub, "if true; then linux /a< X>; else linux /b< X> -- 3; fi"),
        (Grub, "# linux /k\necho linux /k\ninsmod linux\nchainloader /EFI/a.efi\n"),
        (Ipxe, "#!ipxe\n:again kernel --name k http://h/k?a=1;b ro< X> || goto again\nboot k\n"),
        (Ipxe, "#!ipxe\nkernel k< X>\nimgargs k \\\n ro< X> # why\nboot\n"),
        (Ipxe, "#!ipxe\r\ninitrd i && chain -t 100 k ro< X>\r\n"),
        (Ipxe, "#!ipxe\nsanboot --drive 0x80 || chain --timeout 5 other || chain b.ipxe x\n"),
    ],
)
def test_options_go_where_the_kernel_gets_them(loader, text, tmp_path):
    pieces = text.replace(">", "<").encode("latin-1").split(b"<")
    (tmp_path / "boot-a").write_bytes(b"".join(pieces[::2]))
    driver = loader(loader.Settings(tmp_path), None)
    assert driver.takes_options("a") == (len(pieces) > 1)
    if len(pieces) > 1:
        driver.select(MAC, "boot-a", "X")
        generated = (tmp_path / LOADERS[loader][0]).read_bytes()
        assert generated.rpartition(b"\n# cobaltlike")[0] == b"".join(pieces)


@pytest.mark.parametrize(("path", "kernels"), [("1>0", 0), ("1>1", 2), ("more>b", 2), ("more", 0)])
def test_grubs_default_may_be_in_a_submenu(tmp_path, path, kernels):
    text = f"set default='{path}'\nmenuentry a {{ linux /k }}\n"
    text += "submenu 'more' {\n menuentry disk { exit }\n menuentry b { linux /k }\n}\n"
    assert len(Grub(Grub.Settings(tmp_path), None).insertions(text)) == kernels
