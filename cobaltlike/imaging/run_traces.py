"""Takes out of a node's files what belongs to one run: what the agent and the launcher wrote."""

import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from cobaltlike.agent.image_root import private_networks
from cobaltlike.agent.image_root.root_folder import MAX_TEXT
from cobaltlike.agent.protocol import SCRIPT_PREFIX
from cobaltlike.agent.storage.file_systems import parse_mount
from cobaltlike.imaging.bootable import follow
from cobaltlike.imaging.key_copies import PrivateKey, holds_any
from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.node_archive import LAUNCHER_FILES, LOGIN_RECORDS
from cobaltlike.imaging.packing import Progress
from cobaltlike.imaging.root_folder import Inode, RootFolder
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import quoted

_HOST_KEYS = ("/etc/ssh/cobaltlike_host_key", "/etc/ssh/ssh_host_ed25519_key")
#: Only the last part of each may have a wildcard.
_REMOVED = (
    # Who the node is, and who may use it.
    "/etc/hostname",
    "/etc/ssh/cobaltlike_host_key*",
    "/etc/ssh/ssh_host_*",
    "/etc/dropbear/dropbear_*_host_key*",
    "/etc/dropbear/authorized_keys",
    "/etc/sudoers.d/zz-cobaltlike",
    "/var/lib/systemd/credential.secret",
    "/var/lib/NetworkManager/secret_key",
    # The script for a start by a reboot, which has the job's kernel options.
    f"/{SCRIPT_PREFIX}*",
    f"/boot/{SCRIPT_PREFIX}*",
    # Random seeds.
    "/var/lib/systemd/random-seed",
    "/var/lib/urandom/random-seed",
    "/var/lib/seedrng/seed.*",
    "/boot/loader/random-seed",
    "/boot/efi/loader/random-seed",
    "/efi/loader/random-seed",
    # What names the interface's MAC or address.
    *private_networks.FILES,
    "/etc/systemd/network/90-cobaltlike.network",
    "/etc/systemd/network/10-cloud-init-*",
    "/etc/netplan/50-cloud-init.yaml",
    "/etc/network/interfaces.d/50-cloud-init*",
    "/etc/NetworkManager/system-connections/cloud-init-*",
    "/etc/udev/rules.d/70-persistent-net.rules",
    "/var/lib/dhcp/dhclient*.leases",
    "/var/lib/dhcpcd/*.lease*",
    "/var/lib/NetworkManager/*.lease",
    # cloud-init keeps the user data, and logs what that prints.
    "/etc/cloud/cloud.cfg.d/zz-cobaltlike.cfg",
    *(f"/var/lib/cloud/{name}" for name in ("instance", "instances", "data", "seed", "sem")),
    "/var/log/cloud-init*.log*",
    # The journal is filed under the machine id.
    "/var/log/journal/*",
    *LOGIN_RECORDS,
)
_EMPTIED = ("/etc/machine-id", "/var/lib/dbus/machine-id", "/var/log/wtmp", "/var/log/btmp")
_NODE_LISTS = ("/etc/hosts", "/etc/ssh/ssh_known_hosts")
_NODE_LIST_MARK = " # cobaltlike"
_SCRIPT_COPY = ".cobaltlike-"  # The launcher puts one beside the job's script, wherever that is.


class RunTraces:
    """Changes the files of a node, so that they suit any later run."""

    def __init__(self, root: RootFolder, login_key: str, host_public: str) -> None:
        self._root = root
        self._keys = [PrivateKey(login_key), self._host_key(host_public)]

    def remove(self, scratch_folders: Sequence[str], merged_mounts: Sequence[str]) -> None:
        """Remove what is at the places that the agent, the launcher and the system use."""
        launcher = (f"{folder}/{name}" for folder in scratch_folders for name in LAUNCHER_FILES)
        for pattern in (*_REMOVED, *launcher):
            folder, _, name = pattern.rpartition("/")
            _remove_matches(self._find(folder), name)
        for _, inode in [("", self._root.top), *self._root.walk()]:
            for name in [name for name in inode.children if name.startswith(_SCRIPT_COPY)]:
                del inode.children[name]
        for path in _EMPTIED:
            _set_text(self._find(path), "")
        for path in _NODE_LISTS:
            self._edit(path, lambda line: "" if line.rstrip().endswith(_NODE_LIST_MARK) else line)
        self._edit("/etc/fstab", lambda line: self._fstab_line(line, merged_mounts))
        if self._read("/etc/resolv.conf").startswith("# cobaltlike"):
            _remove_matches(self._find("/etc"), "resolv.conf")
        for ssh_folder in self._ssh_folders():
            self._clean_ssh_folder(ssh_folder)

    def remove_key_copies(self, progress: Progress) -> list[str]:
        """Remove every file that still holds a private key of the run. Returns their paths."""
        paths = list(self._root.walk())
        size = self._root.data_size()
        done = 0
        copies = set[Inode]()
        for inode in dict.fromkeys(inode for _, inode in paths if inode.size):
            progress("looking for keys", done, size)
            done += inode.size
            if holds_any(_contents(inode), self._keys):
                copies.add(inode)
        for folder in (self._root.top, *(inode for _, inode in paths)):
            for name in [name for name, inode in folder.children.items() if inode in copies]:
                del folder.children[name]
        return [f"/{path}" for path, inode in paths if inode in copies]

    def _host_key(self, host_public: str) -> PrivateKey:
        """Only the node has it."""
        for path in _HOST_KEYS:
            with suppress(ValueError):
                key = PrivateKey(self._read(path))
                if key.public_line() in host_public:
                    return key
        raise BadImage(
            f"the run's host key is no longer in {_HOST_KEYS[0]}, so copies of it cannot be "
            "looked for; put it back"
        )

    def _ssh_folders(self) -> set[Inode]:
        """Of the homes in which the agent replaces authorized_keys."""
        rows = (line.split(":") for line in self._read("/etc/passwd").split("\n"))
        homes = {"/root", *(row[5] for row in rows if len(row) > 5)}
        homes.update(f"/home/{name}" for name in self._find("/home").children)
        return {self._find(f"{home}/.ssh") for home in homes}

    def _clean_ssh_folder(self, folder: Inode) -> None:
        for name in ("authorized_keys", "authorized_keys2"):
            folder.children.pop(name, None)
        public_keys = [key.public_line() for key in self._keys]
        for name, file in list(folder.children.items()):
            if name == "id_ed25519" and holds_any(_contents(file), self._keys):
                del folder.children[name]
            elif name.startswith("known_hosts") or name.endswith(".pub"):
                lines = _text(file).splitlines(keepends=True) if file.size <= MAX_TEXT else []
                kept = [line for line in lines if not any(key in line for key in public_keys)]
                if lines and not kept:
                    del folder.children[name]
                elif kept != lines:
                    _set_text(file, "".join(kept))

    def _fstab_line(self, line: str, merged_mounts: Sequence[str]) -> str:
        """The image is one file system. The agent names it anew, and keeps its options."""
        mount = parse_mount(line)
        if mount is None:
            return line
        if mount.target == "/":
            return line.replace(mount.source, "/dev/root", 1)
        is_merged = mount.target.replace("\\040", " ").rstrip("/") in merged_mounts
        is_lost_swap = mount.kind == "swap" and not self._find(mount.source).size
        return "" if is_merged or is_lost_swap else line

    def _edit(self, path: str, change: Callable[[str], str]) -> None:
        lines = self._read(path).splitlines(keepends=True)
        _set_text(self._find(path), "".join(map(change, lines)))

    def _read(self, path: str) -> str:
        file = self._find(path)
        if file.size > MAX_TEXT:
            raise BadImage(f"its {quoted(path)} is over the limit of {as_size(MAX_TEXT)}")
        return _text(file)

    def _find(self, path: str) -> Inode:
        """An empty folder stands in for what is not there."""
        found = follow(self._root.top, path)
        return found if isinstance(found, Inode) else Inode()


def _remove_matches(folder: Inode, pattern: str) -> None:
    for name in [name for name in folder.children if fnmatchcase(name, pattern)]:
        del folder.children[name]


def _contents(file: Inode) -> Iterable[bytes]:
    return file.member.data() if file.member and file.size else ()


def _text(file: Inode) -> str:
    return b"".join(_contents(file)).decode("utf-8", "surrogateescape")


def _set_text(file: Inode, text: str) -> None:
    if file.member and file.kind == stat.S_IFREG:
        file.member = file.member.with_data(text.encode("utf-8", "surrogateescape"))
