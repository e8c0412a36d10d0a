"""Sets up whichever of OpenSSH and Dropbear an image has, with the run's host key."""

import base64
import re

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Access

#: Not among the usual names, which cloud-init and first-boot scripts may replace.
_HOST_KEY = "/etc/ssh/cobaltlike_host_key"
_USUAL_HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
_SETTINGS = {
    "HostKey": _HOST_KEY,
    "PermitRootLogin": "prohibit-password",
    "PubkeyAuthentication": "yes",
    "AuthenticationMethods": "publickey",
    "PasswordAuthentication": "no",
    "AuthorizedKeysFile": ".ssh/authorized_keys",
    "AuthorizedKeysCommand": "none",
    "TrustedUserCAKeys": "none",
}
_DROPPED = ("HostCertificate", "AllowUsers", "DenyUsers", "AllowGroups", "DenyGroups")
_OVERRIDDEN = re.compile(rf"\s*({'|'.join((*_SETTINGS, *_DROPPED))})[\s=]", re.IGNORECASE)
_HEADING = "# The next lines are cobaltlike's. Only the job's keys log in."
_DROPBEAR_OPTIONS = {
    "/etc/default/dropbear": "DROPBEAR_EXTRA_ARGS=-s",
    "/etc/conf.d/dropbear": "DROPBEAR_OPTS=-s",
}
_KEY_TYPE = b"\0\0\0\x0bssh-ed25519"


def set_up_ssh(root: RootFolder, access: Access) -> None:
    root.remove(*root.names("/etc/ssh", "ssh_host_*"))
    for name in (_HOST_KEY, _USUAL_HOST_KEY):
        root.write(name, access.host_key.strip() + "\n", 0o600, label="sshd_key_t")
        root.write(f"{name}.pub", access.host_public_key.strip() + "\n")
    _set_up_openssh(root, access.gives_root)
    if root.has(*(f"{folder}/dropbear" for folder in ("/usr/sbin", "/usr/bin", "/sbin", "/bin"))):
        _set_up_dropbear(root, access)


def dropbear_key(openssh_key: str) -> bytes:
    """An Ed25519 private key in Dropbear's format: its type, then its secret and public halves."""
    blob = base64.b64decode("".join(openssh_key.strip().splitlines()[1:-1]))
    # The private part has the type, the public key, and then both halves, each after its length.
    found = re.search(re.escape(_KEY_TYPE) + rb"\0\0\0\x20(.{32})(\0\0\0\x40.{32}\1)", blob, re.S)
    if not found:
        raise ValueError("the host key is not an Ed25519 key in OpenSSH's format")
    return _KEY_TYPE + found[2]


def _set_up_openssh(root: RootFolder, gives_root: bool) -> None:
    """The first value counts, but Match blocks and lists do not go by that, so others must go."""
    for name in root.names("/etc/ssh/sshd_config.d", "*.conf"):
        root.edit(name, _without_overridden(root.read(name).splitlines()))
    lines = (
        root.read("/etc/ssh/sshd_config") or root.read("/usr/etc/ssh/sshd_config")
    ).splitlines()
    settings = _SETTINGS if gives_root else _SETTINGS | {"PermitRootLogin": "no"}
    ours = [_HEADING, *(f"{name} {value}" for name, value in settings.items())]
    if lines[:1] == [_HEADING]:
        lines = lines[len(ours) :]
    root.edit("/etc/ssh/sshd_config", ours + _without_overridden(lines))


def _without_overridden(lines: list[str]) -> list[str]:
    return [f"# {line}" if _OVERRIDDEN.match(line) else line for line in lines]


def _set_up_dropbear(root: RootFolder, access: Access) -> None:
    root.remove(
        *root.names("/etc/dropbear", "dropbear_*_host_key*"), "/etc/dropbear/authorized_keys"
    )
    root.write("/etc/dropbear/dropbear_ed25519_host_key", dropbear_key(access.host_key), 0o600)
    for name, setting in _DROPBEAR_OPTIONS.items():  # The image's own may refuse root.
        lines = root.read(name).splitlines()
        if lines and setting not in lines:
            root.edit(name, [*lines, setting])
