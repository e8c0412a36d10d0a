"""The settings in which a lab of guests differs from a simulated one."""

from cobaltlike.lab.layout import Wiring


def guest_settings(wiring: Wiring) -> dict[str, object]:
    ssh = {"driver": "ssh", "port": wiring.port, "login": "root", "identity_file": "vm/ssh_key"}
    # QEMU takes a connection to a guest that is not up yet, and lets it wait.
    probe = ssh | {"command": "grep -qxF {image} /etc/image", "timeout": "15s"}
    return {
        f"system.pools.default.{part}.{key}": value
        for part, settings in {"probe": probe, "launch": ssh}.items()
        for key, value in settings.items()
    }
