"""Makes those of the network's files that are missing or no longer fit."""

import os
from pathlib import Path

from cobaltlike.config import certificates
from cobaltlike.config.certificates import Pair
from cobaltlike.config.network import DAEMONS, Files, Network
from cobaltlike.core.disk import replace_file
from cobaltlike.core.faults import Fault
from cobaltlike.core.tokens import digest_of, new_token


def provision(network: Network, group: int | None = None) -> list[Path]:
    """The files that were written. With `group`, its members may read the daemons' secrets."""
    files, written = network.files, []
    if not files.folder.exists():
        files.folder.mkdir(parents=True)
        files.folder.chmod(0o755)

    def write(path: Path, content: bytes, mode: int) -> None:
        replace_file(path, content, mode, group if group is not None and mode == 0o640 else -1)
        written.append(path)

    if not os.path.lexists(files.authority):
        fresh = certificates.new_authority()
        write(files.authority_key, fresh.private_pem, 0o600)
        write(files.authority, fresh.public_pem, 0o644)
    authority, secret = _authority(files), 0o600 if group is None else 0o640
    for name in DAEMONS:
        key, host = files.key(name), network.endpoint(name).host
        if not key.exists() or certificates.flaw(
            files.read(key), files.read(files.authority), host
        ):
            pair = certificates.issue(authority, name, host)
            write(key, pair.private_pem + pair.public_pem, secret)
        if not (files.token(name).exists() and files.read_token(name)):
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
