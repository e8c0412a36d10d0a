"""Tiny sources of each format that `images add` takes, made from a root folder without root."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import subprocess
import tarfile
from pathlib import Path

MIB = 1 << 20
FORMATS = ("tar", "filesystem", "disk", "qcow2", "oci")
_OCI = "application/vnd.oci.image"


def run(*command, input=None):
    env = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    command = list(map(str, command))
    return subprocess.run(command, input=input, env=env, check=True, capture_output=True).stdout


def root_folder(folder, files=None):
    """By default it passes the checks, though its kernel and programs are only words."""
    usual = {"boot/vmlinuz-1": "kernel", "sbin/init": "init", "usr/sbin/sshd": "sshd"}
    for name, text in (usual if files is None else files).items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            path.symlink_to(text[3:])
        else:
            path.write_text(text)
            path.chmod(0o755)
    return folder


def source(format, root, target, size=16 * MIB):
    """One of FORMATS. `size` is that of the file system, if it has one."""
    if format in ("tar", "oci"):
        return tarball(root, target, "gz") if format == "tar" else oci_layout(root, target)
    return {"filesystem": filesystem, "disk": disk, "qcow2": qcow2}[format](root, target, size)


def tarball(root, target, compression="", top="."):
    target.write_bytes(compressed(_tar_of(root, top), compression))
    return target


def compressed(data, compression):
    """`compression` is gz, bz2, xz, zst or empty."""
    if compression == "zst":
        return run("zstd", "-q", input=data)
    if compression == "xz":
        return lzma.compress(data, preset=0)
    return {"": bytes, "gz": gzip.compress, "bz2": bz2.compress}[compression](data)


def filesystem(root, target, size=16 * MIB):
    with open(target, "wb") as file:
        file.truncate(size)
    _make_ext4(root, target, 0, size)
    return target


def disk(root, target, size=16 * MIB, table="gpt", boot=None):
    """With `boot`, that folder gets a partition of the same size before the root's."""
    folders = [boot, root] if boot else [root]
    starts = [MIB + size * index for index in range(len(folders))]
    with open(target, "wb") as file:
        file.truncate(starts[-1] + size + MIB)
    lines = [f"label: {table}", *(f"{start // 512},{size // 512},L" for start in starts)]
    run("sfdisk", "--quiet", "--no-tell-kernel", target, input="\n".join(lines).encode())
    for folder, start in zip(folders, starts, strict=True):
        _make_ext4(folder, target, start, size)
    return target


def qcow2(root, target, size=16 * MIB, options=()):
    raw = disk(root, Path(f"{target}.raw"), size)
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", *options, raw, target)
    raw.unlink()
    return target


def oci_layout(root, target, more_layers=(), tag="latest"):
    """`more_layers` are the bytes of tar files. A layout that is there already gains the tag."""
    layers = [_tar_of(root, "."), *more_layers]
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
    config = {"architecture": "amd64", "os": "linux", "config": {}}
    config["rootfs"] = {"type": "layers", "diff_ids": digests}
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": add_blob(target, "config.v1+json", config),
        "layers": [add_blob(target, "layer.v1.tar+gzip", gzip.compress(one, 1)) for one in layers],
    }
    entry = add_blob(target, "manifest.v1+json", manifest)
    entry["annotations"] = {"org.opencontainers.image.ref.name": tag}
    index = target / "index.json"
    earlier = json.loads(index.read_text())["manifests"] if index.exists() else []
    index.write_text(json.dumps({"schemaVersion": 2, "manifests": [*earlier, entry]}))
    (target / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return target


def add_blob(layout, kind, contents):
    """Returns its descriptor."""
    data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
    digest = hashlib.sha256(data).hexdigest()
    (layout / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    (layout / "blobs/sha256" / digest).write_bytes(data)
    return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}


def _tar_of(root, top):
    def owned_by_root(info):
        info.uid = info.gid = 0
        info.uname = info.gname = ""
        return info

    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.add(root, top, filter=owned_by_root)
    return buffer.getvalue()


def _make_ext4(root, target, offset, size):
    options = f"offset={offset},nodiscard,root_owner=0:0"
    run("mke2fs", "-qF", "-t", "ext4", "-E", options, "-d", root, target, f"{size // 1024}k")
