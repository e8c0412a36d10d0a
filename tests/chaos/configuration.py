"""The site under test: its settings, its nodes and its queues."""

from support import redfish_bmc

from chaos import devices
from chaos.ssh_node import SSH_PORT

LOST_AFTER_S = 5
DEPLOY_TIMEOUT_S = 8
BMC_TIMEOUT_S = 4
#: The boot folder as a node sees it that has loaded its entry. No fault takes it away.
LOADED_ENTRIES = "loaded-entries"

QUEUES = (
    {"name": "default"},
    {"name": "ssh"},
    {"name": "far", "provider": "far", "maxleased": 8},
)

ASSIGNMENTS = (
    *("image_store.folder=images", "dashboard=", "system.hold_time=10s", "system.kill_grace=1s"),
    *("system.audit_interval=5s", "system.pools.default.idle_time=2s"),
    *(f"system.pools.default.{step}_timeout={DEPLOY_TIMEOUT_S}s" for step in ("build", "boot")),
    *("system.pools.default.retest_after=2s", "system.pools.default.probe_interval=0.2s"),
    "system.pools.default.standby_time=5s",
    f"system.pools.default.lost_after={LOST_AFTER_S}s",
    "system.providers.far={driver: folder, folder: allocator, poll_interval: 2s}",
    *("system.networks.vlans=100-107", "system.networks.check_interval=10s"),
    *("scheduler.user_reservations.max_nodes=4", "queue_manager.preempt_grace=1s"),
    "network.token_lifetime=3650d",
)
SCHEDULER_APART = ("network.scheduler={host: 127.0.0.1, listen: 127.0.0.1}",)


def complete(settings, folder, of_each_pool):
    """Adds what is not in a lab's settings."""
    pools = settings["system"]["pools"]
    pools["default"] |= of_each_pool
    pools["rebuilt"] = pools["default"] | {"rebuild": "always"}
    launch = {"driver": "ssh", "port": SSH_PORT, "identity_file": f"{folder.path}/nodes/site_key"}
    pools["ssh"] = pools["rebuilt"] | {"launch": launch | {"reboot_wait": "2s"}}
    settings["system"]["power"]["bmc"] = {
        "driver": "redfish",
        "scheme": "http",
        "port": devices.PORT,
        "network_boot": False,
        "user": redfish_bmc.USER,
        "password_file": "bmc.password",
        **dict.fromkeys(["pause", "stagger", "off_time", "settle_time"], 0),
        "poll_interval": "0.2s",
        "confirm_timeout": f"{BMC_TIMEOUT_S}s",
    }


def pools_of(slots):
    """Each node's pool. The last sixth have real sshds, and the others are halved."""
    plain = len(slots) - max(len(slots) // 6, 2)
    names = ["default"] * (plain // 2) + ["rebuilt"] * (plain - plain // 2)
    names += ["ssh"] * (len(slots) - plain)
    return {slot.name: pool for slot, pool in zip(slots, names, strict=True)}


def resources(wiring):
    pools = pools_of(slots := wiring.slots())
    bmcs = devices.bmc_addresses(wiring)
    return [_resource(slot, pools[slot.name], bmcs.get(slot.name)) for slot in slots]


def _resource(slot, pool, bmc):
    attributes = {
        "mac": slot.mac,
        "address": slot.address,
        "power": f"bmc:{bmc}" if bmc else f"{slot.pdu}:{slot.outlet}",
        "pool": pool,
        "ports": ",".join(f"{mac}={slot.switch}:{port}" for port, mac in slot.ports.items()),
    }
    in_service = {"functional": True, "scheduled": True}
    queue = "ssh" if pool == "ssh" else "default"
    return {"name": slot.name, "queue": queue, "attributes": attributes, **in_service}
