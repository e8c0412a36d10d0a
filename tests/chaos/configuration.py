"""The site under test: its settings, its nodes and its queues."""

from chaos.ssh_node import SSH_PORT

LOST_AFTER_S = 5

QUEUES = (
    {"name": "default"},
    {"name": "ssh"},
    {"name": "far", "provider": "far", "maxleased": 8},
)

ASSIGNMENTS = (
    *("image_store.folder=images", "dashboard=", "system.hold_time=10s", "system.kill_grace=1s"),
    *("system.audit_interval=5s", "system.pools.default.idle_time=2s"),
    *("system.pools.default.build_timeout=8s", "system.pools.default.boot_timeout=8s"),
    *("system.pools.default.retest_after=2s", "system.pools.default.probe_interval=0.2s"),
    "system.pools.default.standby_time=10s",
    f"system.pools.default.lost_after={LOST_AFTER_S}s",
    "system.providers.far={driver: folder, folder: allocator, poll_interval: 2s}",
    *("system.networks.vlans=100-107", "system.networks.check_interval=10s"),
    *("scheduler.user_reservations.max_nodes=4", "queue_manager.preempt_grace=1s"),
    "network.token_lifetime=3650d",
)


def complete(settings, path):
    """Adds what is not in a lab's settings."""
    pools = settings["system"]["pools"]
    pools["rebuilt"] = pools["default"] | {"rebuild": "always"}
    launch = {"driver": "ssh", "port": SSH_PORT, "identity_file": str(path / "nodes/site_key")}
    pools["ssh"] = pools["rebuilt"] | {"launch": launch | {"reboot_wait": "2s"}}
    return settings


def pools_of(slots):
    """Each node's pool. The last sixth have real sshds, and the others are halved."""
    plain = len(slots) - max(len(slots) // 6, 2)
    names = ["default"] * (plain // 2) + ["rebuilt"] * (plain - plain // 2)
    names += ["ssh"] * (len(slots) - plain)
    return {slot.name: pool for slot, pool in zip(slots, names, strict=True)}


def resources(slots):
    pools = pools_of(slots)
    return [_resource(slot, pools[slot.name]) for slot in slots]


def _resource(slot, pool):
    attributes = {
        "mac": slot.mac,
        "address": slot.address,
        "power": f"{slot.pdu}:{slot.outlet}",
        "pool": pool,
        "ports": ",".join(f"{mac}={slot.switch}:{port}" for port, mac in slot.ports.items()),
    }
    in_service = {"functional": True, "scheduled": True}
    queue = "ssh" if pool == "ssh" else "default"
    return {"name": slot.name, "queue": queue, "attributes": attributes, **in_service}
