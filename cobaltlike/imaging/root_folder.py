"""A root folder that is put together from tar members, and written as one tar stream.

Nothing is unpacked. The stream names each path once, after the real folders that hold it, so no
member can reach outside the root through .. or a link, whichever tar extracts it.
"""

import stat
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cobaltlike.imaging import limits
from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.tarballs import Member
from cobaltlike.parsing.text import quoted

_KINDS = {
    **dict.fromkeys(tarfile.REGULAR_TYPES, stat.S_IFREG),
    tarfile.DIRTYPE: stat.S_IFDIR,
    tarfile.SYMTYPE: stat.S_IFLNK,
    tarfile.CHRTYPE: stat.S_IFCHR,
    tarfile.BLKTYPE: stat.S_IFBLK,
    tarfile.FIFOTYPE: stat.S_IFIFO,
}
_ATTRIBUTES = ("SCHILY.xattr.", "SCHILY.acl.", "RHT.security.selinux")
_SYSTEM_FOLDERS = {"bin", "boot", "etc", "lib", "sbin", "usr"}
_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_LONGEST_NAME = 255  # In ext4.
_BLOCK = 4096
_BYTES_PER_INODE = 16384  # mke2fs's default.
_MIB = 1 << 20


@dataclass(eq=False, slots=True)
class Inode:
    """A file of any kind. Hard links share one. A folder that no member describes has none."""

    kind: int = stat.S_IFDIR
    member: Member | None = None
    children: dict[str, "Inode"] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.member.info.size if self.member and self.kind == stat.S_IFREG else 0

    @property
    def target(self) -> str:
        return self.member.info.linkname if self.member and self.kind == stat.S_IFLNK else ""


class RootFolder:
    """The files of an image. A later member replaces an earlier one of the same path."""

    def __init__(self) -> None:
        self.top = Inode()
        self._inodes = 0
        self._followed = 0  # Through a link, a short name stands for a long one.

    def add_tarball(self, members: Sequence[Member]) -> None:
        """If one folder holds all the members, that is the root."""
        firsts = {name for member in members for name in _parts(member.info.name)[:1]}
        skipped = 1 if len(firsts) == 1 and not firsts & _SYSTEM_FOLDERS else 0
        for member in members:
            self._add(member, skipped)

    def add_layer(self, members: Sequence[Member]) -> None:
        """A layer's whiteouts hide only what is in the layers below, wherever they stand in it."""
        files = []
        for member in members:
            parts = _parts(member.info.name)
            if any(name.startswith(_WHITEOUT) for name in parts):
                self._white_out(parts)
            else:
                files.append(member)
        for member in files:
            self._add(member)

    def data_size(self) -> int:
        return sum(inode.size for inode in {inode for _, inode in self.walk()})

    def needs(self) -> int:
        """The bytes of a disk on which a new ext4 surely has the blocks and inodes for all this."""
        inodes = set[Inode]()
        used = 0
        for path, inode in self.walk():
            used += 2 * (len(_encoded(path.rpartition("/")[2])) + 12)  # Its entry in its folder.
            if inode not in inodes:
                inodes.add(inode)
                blocks = max(-(-inode.size // _BLOCK), 1) + bool(_attributes(inode))
                used += blocks * _BLOCK
        size = max(used, len(inodes) * _BYTES_PER_INODE) * 5 // 4 + 32 * _MIB
        return size + -size % _MIB

    def stream(self) -> Iterator[bytes]:
        """The pieces of the tar file."""
        # The source's own top is often a private temporary folder, which would lock users out.
        yield _header(".", Inode())
        written = dict[Inode, str]()
        for path, inode in self.walk():
            if inode in written:
                yield _header(path, inode, link_to=written[inode])
                continue
            yield _header(path, inode)
            if inode.member and inode.kind == stat.S_IFREG:
                written[inode] = path
                yield from inode.member.data()
                yield bytes(-inode.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _add(self, member: Member, skipped: int = 0) -> None:
        info = member.info
        parts = _parts(info.name)[skipped:]
        if not parts or info.type == b"V":  # The root itself, or GNU tar's label.
            return
        if info.islnk():
            inode = self._linked(info, skipped)
        elif info.type in _KINDS:
            inode = self._new(_KINDS[info.type], member)
        else:
            raise BadImage(f"the member {quoted(info.name)} is of an unknown kind")
        folder = self._folder(parts[:-1], info.name)
        earlier = folder.children.get(parts[-1])
        if earlier and earlier.kind == inode.kind == stat.S_IFDIR:
            earlier.member = member
        else:
            folder.children[parts[-1]] = inode

    def _linked(self, info: tarfile.TarInfo, skipped: int) -> Inode:
        *parents, name = _parts(info.linkname)[skipped:] or [""]
        inode = self._folder(parents, info.name).children.get(name)
        if inode is None or inode.kind == stat.S_IFDIR:
            target = quoted(info.linkname)
            raise BadImage(
                f"{quoted(info.name)} is a hard link to {target}, which is no file in it"
            )
        return inode

    def _folder(self, parts: list[str], wanted_by: str) -> Inode:
        """The folder at a path, made if it is missing. Links are followed inside the root."""
        trail = [self.top]
        ahead = parts[::-1]
        links = 0
        while ahead:
            name = ahead.pop()
            if name == "..":
                trail = trail[:-1] or trail
            elif name not in ("", "."):
                children = trail[-1].children
                inode = children.get(name) or children.setdefault(name, self._new(stat.S_IFDIR))
                if inode.kind == stat.S_IFDIR:
                    trail.append(inode)
                    continue
                if inode.kind != stat.S_IFLNK:
                    raise BadImage(f"{quoted(wanted_by)} is inside something that is not a folder")
                links += 1
                if links > limits.MAX_LINKS:
                    raise BadImage(
                        f"{quoted(wanted_by)} is behind more than {limits.MAX_LINKS} symbolic links"
                    )
                _check_length(inode.target)
                self._followed += len(inode.target)
                limits.check_metadata(self._followed)
                trail = [self.top] if inode.target.startswith("/") else trail
                ahead += inode.target.split("/")[::-1]
        return trail[-1]

    def _new(self, kind: int, member: Member | None = None) -> Inode:
        self._inodes += 1
        if self._inodes > limits.MAX_MEMBERS:
            raise BadImage(f"it has more than the limit of {limits.MAX_MEMBERS:,} files")
        return Inode(kind, member)

    def _white_out(self, parts: list[str]) -> None:
        """No link is followed, since the layer may be about to put a folder in its place."""
        folder = self.top
        for name in parts[:-1]:
            folder = folder.children.get(name) or Inode()
        if parts[-1] == _OPAQUE:
            folder.children.clear()
        else:
            folder.children.pop(parts[-1].removeprefix(_WHITEOUT), None)

    def walk(self) -> Iterator[tuple[str, Inode]]:
        """Every path in sorted order, each folder just before what it holds."""
        ahead = sorted(self.top.children.items(), reverse=True)
        while ahead:
            path, inode = ahead.pop()
            _check_length(path)
            _check_length(inode.target)
            if len(_encoded(path.rpartition("/")[2])) > _LONGEST_NAME:
                raise BadImage(f"the name of {quoted(path)} is too long for ext4")
            yield path, inode
            children = sorted(inode.children.items(), reverse=True)
            ahead += [(f"{path}/{name}", child) for name, child in children]


def _parts(path: str) -> list[str]:
    _check_length(path)
    parts = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in parts:
        raise BadImage(f"the path {quoted(path)} has .. in it, and so could lead outside the root")
    return parts


def _check_length(path: str) -> None:
    if len(_encoded(path)) > limits.MAX_PATH:
        raise BadImage(f"{quoted(path)} is longer than the limit of {limits.MAX_PATH:,} bytes")


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _attributes(inode: Inode) -> dict[str, str]:
    headers = inode.member.info.pax_headers if inode.member else {}
    return {key: headers[key] for key in sorted(headers) if key.startswith(_ATTRIBUTES)}


def _header(path: str, inode: Inode, link_to: str = "") -> bytes:
    """Owners are numbers alone: a name would be looked up in the ramdisk, not in the image."""
    header = tarfile.TarInfo(path)
    header.type = tarfile.DIRTYPE
    header.mode = 0o755
    if inode.member:
        info = inode.member.info
        header.type = tarfile.REGTYPE if inode.kind == stat.S_IFREG else info.type
        header.mode = info.mode
        header.uid = info.uid
        header.gid = info.gid
        header.mtime = int(info.mtime)
        header.devmajor = info.devmajor
        header.devminor = info.devminor
    if link_to:
        header.type = tarfile.LNKTYPE
        header.linkname = link_to
    else:
        header.size = inode.size
        header.linkname = inode.target
        header.pax_headers = _attributes(inode)
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
