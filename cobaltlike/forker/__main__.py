"""The forker's process. `cobaltlike serve forker` reads the settings, then turns into this."""

import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from cobaltlike.faults import Fault
from cobaltlike.forker import folders
from cobaltlike.forker.scopes import ScriptLimits, is_system_service
from cobaltlike.forker.server import Forker
from cobaltlike.host.locks import lock_instance
from cobaltlike.host.sockets import socket_address
from cobaltlike.host.systemd import ServiceManager, refusal_file


def main(run_dir: Path, state_dir: Path, account: int, allow_root: bool, rest: list[str]) -> None:
    """`rest` has the option by which `cobaltlike serve` found the settings, then ScriptLimits."""
    config = rest[:1]
    limits = ScriptLimits(*rest[1:]) if rest[1:] and is_system_service() else None
    os.umask(0o022)
    folders.prepare_shared(run_dir, account)
    spool = folders.prepare_spool(state_dir, account).absolute()
    lock_instance(state_dir / "forker.lock", "forker")
    lock_instance(run_dir / "forker.pid", "forker")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # All state is on disk, so any moment will do.
    command = [sys.executable, "-P", "-m", "cobaltlike", "serve", "forker", *config]
    service = ServiceManager(command, refusal_file(run_dir, "forker"))
    Forker(_listen(run_dir, account), spool, account, allow_root, limits).serve(service)


def _listen(run_dir: Path, account: int) -> socket.socket:
    address = socket_address(run_dir, "forker")
    with suppress(FileNotFoundError):
        os.unlink(address)
    listener = socket.socket(socket.AF_UNIX)
    os.umask(0o177)
    listener.bind(address)
    os.umask(0o022)
    os.chown(address, account, -1, follow_symlinks=False)
    listener.listen()
    return listener


if __name__ == "__main__":
    run, state, uid, root, *rest = sys.argv[1:]
    try:
        main(Path(run), Path(state), int(uid), root == "allow-root", rest)
    except (Fault, OSError) as error:
        sys.exit(f"forker: {error}")
