"""SSH public keys, as users have them in files such as id_ed25519.pub."""

import base64
import binascii
import hashlib
from typing import NamedTuple

from cobaltlike.parsing.text import printable, quoted

MAX_KEY_LINE = 4096

_TYPES = (
    *("ssh-ed25519", "ssh-rsa", "sk-ssh-ed25519@openssh.com", "sk-ecdsa-sha2-nistp256@openssh.com"),
    *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)),
)


class PublicKey(NamedTuple):
    """One key, without the options that a line of authorized_keys may begin with."""

    type: str
    blob: bytes
    comment: str

    @classmethod
    def parse(cls, line: str) -> "PublicKey":
        """Raises ValueError."""
        if "PRIVATE KEY" in line or line.startswith("PuTTY-User-Key-File"):
            raise ValueError("this is a private key; give the public one, such as id_ed25519.pub")
        if "BEGIN SSH2 PUBLIC KEY" in line:
            raise ValueError("this key is in SSH2's format; convert it with: ssh-keygen -i -f FILE")
        if len(line) > MAX_KEY_LINE:
            raise ValueError(f"a key's line is over the limit of {MAX_KEY_LINE} characters")
        if len(line.strip().splitlines()) > 1:
            raise ValueError("a key must be on one line")
        type, encoded, *comment = [*line.split(), "", ""]
        if type not in _TYPES:
            raise ValueError(f"{quoted(type)} is not a type of key, such as ssh-ed25519")
        try:
            blob = base64.b64decode(encoded, validate=True)
        except (binascii.Error, ValueError):
            blob = b""
        if _parts(blob)[:1] != [type.encode()] or len(_parts(blob)) < 2:
            raise ValueError(f"this {type} key is damaged or cut short")
        return cls(type, blob, printable(" ".join(comment).strip()))

    @property
    def line(self) -> str:
        return f"{self.type} {base64.b64encode(self.blob).decode()} {self.comment}".strip()

    @property
    def fingerprint(self) -> str:
        """As ssh-keygen -l prints it."""
        return f"SHA256:{base64.b64encode(hashlib.sha256(self.blob).digest()).decode()}".rstrip("=")


def _parts(blob: bytes) -> list[bytes]:
    """The strings in a key, each of which follows its length. There are none if one is cut."""
    parts = []
    while blob:
        end = 4 + int.from_bytes(blob[:4])
        if end > len(blob):
            return []
        parts.append(blob[4:end])
        blob = blob[end:]
    return parts
