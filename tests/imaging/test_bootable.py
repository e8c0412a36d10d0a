"""The same checks hold in a tarball and in a file system."""

import pytest
from support import tiny_images

from cobaltlike.imaging.limits import BadImage

KERNEL = {"boot/vmlinuz-6.1": "k"}
INIT = {"init": "i"}
LONG = "x" * 70  # Such a link's target is in a block of its own.


@pytest.fixture(params=["tar", "filesystem"])
def check(request, converted, tmp_path):
    if request.param == "filesystem":
        request.getfixturevalue("disk_tools")

    def run(files):
        root = tiny_images.root_folder(tmp_path / "root", files)
        source = tiny_images.source(request.param, root, tmp_path / "a?b c", 4 * tiny_images.MIB)
        return converted(source).warnings

    return run


@pytest.mark.parametrize(
    "files",
    [
        {"vmlinuz": "k", **INIT},
        {"vmlinuz": "-> /a/k", "a/k": "k", **INIT},
        {**KERNEL, "usr/lib/systemd/systemd": "i"},
        {**KERNEL, "sbin": "-> usr/sbin", "usr/sbin/init": "-> ../../../../b", "b": "i"},
        {**KERNEL, "sbin/init": f"-> /{LONG}", LONG: "i", 'odd "name"\n': ""},
    ],
)
def test_a_kernel_and_an_init_are_enough_but_sshd_is_missed(check, files):
    assert check(files) == ["it has no sshd, so nobody can log in to a node that runs it"]


def test_there_is_no_warning_with_an_sshd(check):
    assert check(None) == []


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (INIT, "no kernel"),
        ({"boot/vmlinuz": "", **INIT}, "no kernel"),
        ({"boot/vmlinuz/folder": "k", **INIT}, "no kernel"),
        ({"vmlinuz": "-> boot/gone", **INIT}, "no kernel"),
        (KERNEL, "no init"),
        ({**KERNEL, "sbin/init": "-> /bin/sh"}, "no init"),  # The host has that, but not the image.
        ({**KERNEL, "init": "-> init"}, "no init"),
    ],
)
def test_what_could_never_boot_is_refused(check, files, words):
    with pytest.raises(BadImage, match=words):
        check(files)
