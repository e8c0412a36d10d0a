"""The settings in which a lab of guests differs from a simulated one."""

from cobaltlike.config.imaging import AgentSettings
from cobaltlike.lab.layout import HEAD_FOR_GUESTS, Wiring

GUESTS_HEAD, _, _CALLBACK_PORT = HEAD_FOR_GUESTS.partition(":")
#: The console, and no test of the timer, which an emulated processor on a busy host can fail.
KERNEL_OPTIONS = "console=ttyS0 quiet no_timer_check"


def guest_settings(wiring: Wiring) -> dict[str, object]:
    ssh = {"driver": "ssh", "port": wiring.port, "login": "root", "identity_file": "vm/ssh_key"}
    # QEMU takes a connection to a guest that is not up yet, and lets it wait.
    probe = ssh | {"command": "grep -qxF {image} /etc/image", "timeout": "15s"}
    agent = {
        "host": GUESTS_HEAD,
        "port": wiring.port + 7,
        "image_port": wiring.port + 8,
        "options": KERNEL_OPTIONS,
    }
    parts = {"pools.default.probe": probe, "pools.default.launch": ssh, "agent": agent}
    loaders = [{"folder": "tftpboot/pxelinux.cfg"}, {"driver": "grub", "folder": "tftpboot/grub"}]
    return {"system.boot": loaders} | {
        f"system.{part}.{key}": value
        for part, settings in parts.items()
        for key, value in settings.items()
    }


def forwarded_ports(wiring: Wiring, agent: AgentSettings | None) -> dict[int, int]:
    """All that a guest can reach: the head's ports, by the port that the guest calls."""
    ports = (agent.port, agent.image_port) if agent else ()
    return {int(_CALLBACK_PORT): wiring.port} | {port: port for port in ports}
