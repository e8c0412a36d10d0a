"""Writing tar members by hand, and reading converted images back."""

import io
import tarfile

from cobaltlike.agent.image_file import decode


def member(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def folder(name, **fields):
    return member(name, type=tarfile.DIRTYPE, **{"mode": 0o755, **fields})


def symlink(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return member(name, type=tarfile.LNKTYPE, linkname=target)


BOOTABLE = [member("boot/vmlinuz", b"kernel"), member("sbin/init", b"init")]


def tar_of(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for info, data in members:
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def frames_of(image):
    with open(image.path, "rb") as file:
        return list(decode(file.read))


def contents_of(image):
    contents = bytearray()
    for frame in frames_of(image):
        contents += bytes(frame.offset - len(contents)) + frame.unpacked()
    return bytes(contents)


def archive_of(image):
    return tarfile.TarFile(fileobj=io.BytesIO(contents_of(image)))


def files_of(image):
    archive = archive_of(image)
    regular = [info for info in archive.getmembers() if info.isreg() or info.islnk()]
    return {info.name: archive.extractfile(info).read() for info in regular}
