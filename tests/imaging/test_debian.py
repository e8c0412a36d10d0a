import socket

import pytest
from support.conversions import archive_of

from cobaltlike.imaging import debian
from cobaltlike.imaging.convert import convert


def test_package_names_are_not_options_or_patterns():
    names = debian.package_names("g++,libc6:i386 make=4.3-4.1")
    assert names == ["g++", "libc6:i386", "make=4.3-4.1"]
    for bad in ("--help", "./x.deb", "?essential", "a;b"):
        with pytest.raises(ValueError, match="not the name of a Debian package"):
            debian.package_names(bad)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_real_build_can_boot_and_has_nothing_of_this_host(tmp_path, program):
    program("mmdebstrap")
    tarball = debian.build(tmp_path, ["less"], b"#!/bin/sh\nid -u >/etc/built-by\n")
    image = convert(str(tarball), tmp_path)
    assert image.warnings == []
    archive = archive_of(image)
    names = set(archive.getnames())

    def read(name):
        return archive.extractfile(name).read().decode()

    assert {"usr/bin/less", "usr/bin/sudo", "etc/systemd/network/90-wired.network"} < names
    assert "etc/systemd/system/multi-user.target.wants/systemd-networkd.service" in names
    assert any(name.startswith("boot/initrd.img-") for name in names)
    assert (read("etc/built-by"), read("etc/machine-id")) == ("0\n", "")
    assert archive.getmember("usr/bin/sudo").uid == 0
    assert archive.getmember("etc/resolv.conf").issym()
    left = ("etc/ssh/ssh_host_", "etc/hostname", "etc/apt/apt.conf.d/99", "tmp/", "run/systemd/res")
    assert [name for name in names if name.startswith(left)] == []
    assert socket.gethostname() not in set(read("etc/hosts").split()) - {"localhost"}
