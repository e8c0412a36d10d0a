"""Makes those of the network's files that are missing or no longer fit."""

import os
import re
from pathlib import Path

from cobaltlike.config import certificates
from cobaltlike.config.certificates import Pair
from cobaltlike.config.network import DAEMONS, Files, Network
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.host.tokens import digest_of, new_token

#: Everyone may read its digest, so one that was cut short or typed by hand could be guessed.
_TOKEN = re.compile(r"[A-Za-z0-9]{48,}")


def provision(network: Network, group: int | None = None) -> list[Path]:
    """The files that were written. With `group`, its members may read the daemons' secrets."""
    files = network.files
    written = []
    if not files.folder.exists():
        files.folder.mkdir(parents=True)
        files.folder.chmod(0o755)

    def write(path: Path, content: bytes, mode: int) -> None:
        replace_file(path, content, mode, group if group is not None and mode == 0o640 else -1)
        written.append(path)

    if not os.path.lexists(files.authority):
        if not os.path.lexists(files.authority_key):
            write(files.authority_key, certificates.new_authority().private_pem, 0o600)
        write(files.authority, _authority_from_key(files).public_pem, 0o644)
    authority = _authority(files)
    secret = 0o600 if group is None else 0o640
    for name in DAEMONS:
        key = files.key(name)
        host = network.endpoint(name).host
        if not key.exists() or certificates.flaw(
            files.read(key), files.read(files.authority), host
        ):
            pair = certificates.issue(authority, name, host)
            write(key, pair.private_pem + pair.public_pem, secret)
        if not (files.token(name).exists() and _TOKEN.fullmatch(files.read_token(name))):
            write(files.token(name), f"{new_token()}\n".encode(), secret)
    digests = "".join(f"{digest_of(files.read_token(name))}  {name}\n" for name in DAEMONS)
    if not files.digests.exists() or files.read(files.digests) != digests:
        write(files.digests, digests.encode(), 0o644)
    return written


def _authority(files: Files) -> Pair:
    if not files.authority_key.exists():
        advice = "run this where it first ran, and copy the files from there"
        raise Fault(f"there is no {files.authority_key}; {advice}")
    try:
        return Pair.load(f"{files.read(files.authority_key)}\n{files.read(files.authority)}")
    except (ValueError, TypeError):
        problem = f"{files.authority_key} is not the key of {files.authority}"
        raise Fault(f"{problem}; remove both, and every client needs the new one") from None


def _authority_from_key(files: Files) -> Pair:
    try:
        return certificates.new_authority(certificates.load_key(files.read(files.authority_key)))
    except (ValueError, TypeError):
        advice = "put back a copy, or remove it, and every client needs the new ca.pem"
        raise Fault(f"{files.authority_key} is damaged; {advice}") from None
