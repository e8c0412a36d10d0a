"""Gives the job's owner an account and perhaps root, and takes away everybody else's way in."""

import itertools
import re

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Access, Blame
from cobaltlike.agent.work import TaskFailed

MAX_ROWS = 100_000  # Of each file of accounts or groups.

_NO_ID = 2**32 - 1
_USER = re.compile(r"\w[\w.@-]{0,63}\$?", re.ASCII)
_SHELLS = ("/bin/bash", "/usr/bin/bash", "/bin/sh", "/usr/bin/sh")
_NO_PASSWORD = "*"  # Unlike "!", this does not make sshd refuse keys as well.
_AS_GOOD_AS_ROOT = {"root", "wheel", "sudo", "admin", "disk", "docker", "lxd", "libvirt"}
_SUDO_MARK = " # cobaltlike"
_NAME, _PASSWORD, _UID, _GID, _, _HOME, _SHELL = range(7)

_Rows = list[list[str]]


def set_up_accounts(root: RootFolder, access: Access) -> None:
    if not _USER.fullmatch(access.user):
        raise TaskFailed(Blame.IMAGE, f"{access.user!r} cannot be the name of an account")
    users = _rows(root, "/etc/passwd", 7)
    for home in {"/root", *root.names("/home"), *(row[_HOME] for row in users)}:
        root.remove(f"{home}/.ssh/authorized_keys", f"{home}/.ssh/authorized_keys2")
    ours = {"root": _account(root, users, "root", 0)}
    ours[access.user] = _account(root, users, access.user, access.uid)
    _write_users(root, users, list(ours))
    keys = "".join(f"{key.strip()}\n" for key in access.authorized_keys)
    if not access.gives_root:
        _confine(root, ours[access.user])
    for row in ours.values() if access.gives_root else [ours[access.user]]:
        home, owner = row[_HOME], (int(row[_UID]), int(row[_GID]))
        root.own_folder(home, 0o700, owner, "user_home_dir_t" if owner[0] else "")
        root.own_folder(f"{home}/.ssh", 0o700, owner, "ssh_home_t")
        root.write(f"{home}/.ssh/authorized_keys", keys, 0o600, owner, "ssh_home_t")
        if access.login_key:
            root.remove(f"{home}/.ssh/id_ed25519.pub")  # ssh refuses a pair that does not match.
            key = access.login_key.strip() + "\n"
            root.write(f"{home}/.ssh/id_ed25519", key, 0o600, owner, "ssh_home_t")
    _set_up_sudo(root, access)


def _rows(root: RootFolder, name: str, width: int) -> _Rows:
    text = root.read(name)
    if text.removesuffix("\n").count("\n") >= MAX_ROWS:
        raise TaskFailed(Blame.IMAGE, f"the image's {name} has more than {MAX_ROWS:,} lines")
    if "\0" in text:
        raise TaskFailed(Blame.IMAGE, f"the image's {name} is not text")
    lines = filter(None, text.split("\n"))
    return [(line.split(":") + [""] * width)[:width] for line in lines if line[0] != "#"]


def _account(root: RootFolder, users: _Rows, name: str, uid: int | None) -> list[str]:
    """The account's row, which is added if need be, with a home and a shell that work."""
    home = "/root" if name == "root" else f"/home/{name}"
    row = next((row for row in users if row[_NAME] == name), None)
    if row is None:
        number = "0" if name == "root" else str(uid or _free_id(users))
        row = [name, "x", number, _group(root, name, number), "", home, ""]
        users.append(row)
    # The first row with a number gives it its name.
    first = next(index for index, other in enumerate(users) if other[_UID] == row[_UID])
    users.insert(first, users.pop(users.index(row)))
    if not (_is_id(row[_UID]) and _is_id(row[_GID])):
        raise TaskFailed(Blame.IMAGE, f"the image's /etc/passwd has a damaged line for {name}")
    row[_HOME] = home  # A system account's may be / or /bin, which must not become private.
    if not (row[_SHELL].endswith("sh") and root.has(row[_SHELL])):
        row[_SHELL] = next(filter(root.has, _SHELLS), "")
    if not row[_SHELL]:
        raise TaskFailed(Blame.IMAGE, "the image has no shell at /bin/sh")
    shells = root.read("/etc/shells").splitlines()
    if row[_SHELL] not in shells:  # Dropbear insists on this.
        root.edit("/etc/shells", [*shells, row[_SHELL]])
    return row


def _is_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,10}", text)) and int(text) < _NO_ID


def _group(root: RootFolder, name: str, wanted: str) -> str:
    groups = _rows(root, "/etc/group", 4)
    if known := next((row for row in groups if row[_NAME] == name), None):
        return known[_UID]
    number = str(_free_id(groups)) if any(row[_UID] == wanted for row in groups) else wanted
    if root.has("/etc/gshadow"):
        others = [row for row in _rows(root, "/etc/gshadow", 4) if row[_NAME] != name]
        root.edit("/etc/gshadow", [*map(":".join, others), f"{name}:!::"])
    root.edit("/etc/group", [*map(":".join, groups), f"{name}:x:{number}:"])
    return number


def _free_id(rows: _Rows) -> int:
    taken = {row[_UID] for row in rows}
    return next(number for number in itertools.count(1000) if str(number) not in taken)


def _write_users(root: RootFolder, users: _Rows, ours: list[str]) -> None:
    """No password is left, since Dropbear has no settings file in which to refuse them."""
    shadow = [row for row in _rows(root, "/etc/shadow", 9) if row[_NAME] not in ours]
    for row in shadow:
        row[_PASSWORD] = "!" if row[_PASSWORD].startswith("!") else _NO_PASSWORD
    shadow += [[name, _NO_PASSWORD, *[""] * 7] for name in ours]
    root.edit("/etc/shadow", list(map(":".join, shadow)), 0o600)
    for row in users:
        row[_PASSWORD] = "x"
    root.edit("/etc/passwd", list(map(":".join, users)))


def _confine(root: RootFolder, account: list[str]) -> None:
    """The image may have an account of the user's name, in a group such as docker or disk."""
    name = account[_NAME]
    groups = _rows(root, "/etc/group", 4)
    primary = {row[_NAME] for row in groups if row[_UID] == account[_GID]}
    if not (int(account[_UID]) and int(account[_GID])) or primary & _AS_GOOD_AS_ROOT:
        problem = f"the account {name} would have root's rights in this image"
        raise TaskFailed(Blame.IMAGE, f"{problem}, and the node's pool gives no root")
    for file in filter(root.has, ("/etc/group", "/etc/gshadow")):
        rows = _rows(root, file, 4)
        for row in rows:
            row[2:] = [
                ",".join(one for one in names.split(",") if one != name) for names in row[2:]
            ]
        root.edit(file, list(map(":".join, rows)))


def _set_up_sudo(root: RootFolder, access: Access) -> None:
    """The last rule that matches counts, so a refusal overrides the image's own rules."""
    rights = "(ALL) NOPASSWD: ALL" if access.gives_root else "(ALL:ALL) !ALL"
    root.write("/etc/sudoers.d/zz-cobaltlike", f'"{access.user}" ALL={rights}\n', 0o440)
    rules = root.read("/etc/sudoers")
    if not rules:
        return
    lines = [line for line in rules.splitlines() if not line.endswith(_SUDO_MARK)]
    if not re.search(r"(?m)^[#@]includedir\s+/etc/sudoers\.d", rules):
        lines.append("#includedir /etc/sudoers.d")
    if not access.gives_root:  # The image may have rules that are read after our file.
        lines.append(f'"{access.user}" ALL={rights}{_SUDO_MARK}')
    if lines != rules.splitlines():
        root.edit("/etc/sudoers", lines)
