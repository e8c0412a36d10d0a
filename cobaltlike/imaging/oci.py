"""Finds the layers of a container image, in an OCI layout folder or a registry."""

import hashlib
import re
from pathlib import Path

import msgspec

from cobaltlike.imaging import limits, programs
from cobaltlike.imaging.limits import BadImage
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import quoted, shortened

REGISTRY = "docker://"

_TAG = "org.opencontainers.image.ref.name"
_DIGEST = re.compile(r"(sha256|sha512):([0-9a-f]{64,128})")


class _Platform(msgspec.Struct, frozen=True):
    os: str = ""
    architecture: str = ""


class _Descriptor(msgspec.Struct):
    digest: str
    size: int
    annotations: dict[str, str] | None = None
    platform: _Platform | None = None

    @property
    def tag(self) -> str:
        return (self.annotations or {}).get(_TAG, "")


class _Manifest(msgspec.Struct):
    """An image's manifest has layers, and an index has manifests."""

    manifests: list[_Descriptor] | None = None
    layers: list[_Descriptor] | None = None


_NODES = _Platform("linux", "amd64")


def is_layout(folder: Path) -> bool:
    return (folder / "oci-layout").is_file()


def pull(reference: str, scratch: Path) -> Path:
    """Copy an image from a registry, with the user's own logins. Returns its layout folder."""
    platform = [f"--override-os={_NODES.os}", f"--override-arch={_NODES.architecture}"]
    copy = ["copy", "--quiet", "--remove-signatures", reference, "oci:pulled:image"]
    programs.run("skopeo", *platform, f"--tmpdir={scratch}", *copy, cwd=scratch)
    return scratch / "pulled"


def layers(layout: Path, tag: str = "") -> list[Path]:
    """The files of an image's layers, from the bottom up. Their digests have been checked."""
    manifest = _read(layout / "index.json")
    for _ in range(limits.MAX_INDEX_DEPTH):
        manifest = _read(_blob(layout, _choose(manifest.manifests or [], tag)))
        tag = ""
        if manifest.manifests is None:
            break
    else:
        raise BadImage(f"its indexes are nested more than {limits.MAX_INDEX_DEPTH} deep")
    if not manifest.layers:
        raise BadImage("its manifest has no layers")
    if len(manifest.layers) > limits.MAX_LAYERS:
        raise BadImage(f"it has more than the limit of {limits.MAX_LAYERS} layers")
    return [_blob(layout, layer) for layer in manifest.layers]


def _choose(images: list[_Descriptor], tag: str) -> _Descriptor:
    tags = shortened(", ".join(sorted({image.tag for image in images} - {""})), 200) or "none"
    if tag:
        images = [image for image in images if image.tag == tag]
        if not images:
            raise BadImage(f"it has no tag {quoted(tag)}; its tags are: {tags}")
    if len({image.digest for image in images}) > 1:
        images = [image for image in images if image.platform in (None, _NODES)]
    if not images:
        raise BadImage(f"it holds no image for {_NODES.os}/{_NODES.architecture}")
    if len({image.digest for image in images}) > 1 and len({image.tag for image in images}) > 1:
        raise BadImage(f"it holds several images; choose one as FOLDER:TAG, from: {tags}")
    return images[0]


def _read(path: Path) -> _Manifest:
    if not path.is_file():
        raise BadImage(f"it has no {path.name}")
    if path.stat().st_size > limits.MAX_MANIFEST:
        raise BadImage(f"a manifest is larger than the limit of {as_size(limits.MAX_MANIFEST)}")
    try:
        return msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=_Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadImage(f"{path.name} is not an OCI index or manifest ({error})") from None


def _blob(layout: Path, descriptor: _Descriptor) -> Path:
    if not (found := _DIGEST.fullmatch(descriptor.digest)):
        raise BadImage(f"{quoted(descriptor.digest)} is not a digest")
    path = layout / "blobs" / found[1] / found[2]
    if not path.is_file():
        raise BadImage(f"the blob {descriptor.digest} is missing")
    if path.stat().st_size < descriptor.size:
        raise BadImage(f"the blob {descriptor.digest} is cut short")
    limits.check_contents(path.stat().st_size)
    with open(path, "rb") as file:
        if hashlib.file_digest(file, found[1]).hexdigest() != found[2]:
            raise BadImage(f"the blob {descriptor.digest} is damaged: it has another digest")
    return path
