"""Where a daemon listens for TLS."""

import re

from cobaltlike.parsing.text import quoted

CONSOLE = "console"
IMAGE_STORE = "image-store"
LOCATOR = "service-location"
LOCATOR_PORT = 8256

_URL = r"(?ai)https://(?:\[([0-9a-f:.]{2,45})\]|(\w[\w.-]{0,252}))(?::([0-9]{1,5}))?(?:/|/RPC2)?"


def url_of(host: str, port: int) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def split_url(url: str) -> tuple[str, int]:
    """The host and the port. Raises ValueError."""
    found = re.fullmatch(_URL, url.strip())
    port = int(found[3] or LOCATOR_PORT) if found else 0
    if found is None or not 0 < port < 65536:
        raise ValueError(f"{quoted(url)} is not of the form https://HOST:PORT")
    return found[1] or found[2], port
