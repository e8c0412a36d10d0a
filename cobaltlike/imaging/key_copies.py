"""Finds the files that hold a private Ed25519 key, in OpenSSH's format or in Dropbear's."""

import base64
from collections.abc import Iterable, Sequence

from cobaltlike.agent.image_root.ssh_servers import dropbear_key

_HALF = 32  # Bytes of the secret half of a key, and of the public one.
_GROUP = 3  # base64 turns so many bytes into four letters.


class PrivateKey:
    """A key, and the strings by which a copy of it is known."""

    def __init__(self, openssh_key: str) -> None:
        """Raises ValueError for anything but an Ed25519 key without a passphrase."""
        halves = dropbear_key(openssh_key)[-2 * _HALF :]
        secret, self.public = halves[:_HALF], halves[_HALF:]
        blob = base64.b64decode("".join(openssh_key.strip().splitlines()[1:-1]))
        start = -blob.index(secret) % _GROUP
        letters = base64.b64encode(secret[start : start + 10 * _GROUP])
        # Wherever a copy's lines are broken, one of the two parts is whole.
        self.signs = (secret, letters[:20], letters[20:])

    def public_line(self) -> str:
        """Its public half, as authorized_keys and known_hosts spell it."""
        return base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + self.public).decode()


def holds_any(pieces: Iterable[bytes], keys: Sequence[PrivateKey]) -> bool:
    """Whether a file with these contents has one of the keys in it."""
    signs = [sign for key in keys for sign in key.signs]
    tail = b""
    for piece in pieces:
        window = tail + piece
        if any(sign in window for sign in signs):
            return True
        tail = window[-_HALF:]
    return False
