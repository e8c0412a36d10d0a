"""Where a user's token, and the certificate that vouches for the daemons, are kept."""

import os
import re
from pathlib import Path

from cobaltlike.faults import Fault

SITE_AUTHORITY = Path("/etc/cobaltlike/network/ca.pem")

_MAX_BYTES = 4096


def folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "cobaltlike")


def find_token() -> str:
    source = "COBALTLIKE_TOKEN"
    text = os.environ.get(source)
    if not text:
        path = folder() / "token"
        source = str(path)
        text = _read(path)
    token = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9]+", token):
        raise Fault(f"{source} holds no token (one word of letters and digits), or is not UTF-8")
    return token


def find_authority() -> Path:
    if named := os.environ.get("COBALTLIKE_CA"):
        return Path(named)
    own = folder() / "ca.pem"
    for path in (own, SITE_AUTHORITY):
        if os.path.exists(path):
            return path
    raise Fault(f"cannot verify the daemons: put the site's ca.pem in {own}, or set COBALTLIKE_CA")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_mode & 0o077:
                raise Fault(f"others may read your token; run: chmod 600 {path}")
            data = stream.read(_MAX_BYTES)
    except FileNotFoundError:
        advice = "on the head node, run: env -u COBALTLIKE_SERVER cobaltlike token new --save"
        raise Fault(f"you have no token in {path} or COBALTLIKE_TOKEN; {advice}") from None
    return data.decode("utf-8-sig", errors="replace")
