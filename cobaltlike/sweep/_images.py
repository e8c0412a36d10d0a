"""Pins the managed images of a sweep, so that one run uses one version of each."""

from msgspec.structs import replace

from cobaltlike.faults import Fault
from cobaltlike.model.managed_images import is_managed
from cobaltlike.sweep._daemons import Daemons
from cobaltlike.sweep._journal import Journal
from cobaltlike.sweep._plan import PinnedImage, Plan


def with_pinned_images(plans: list[Plan], daemons: Daemons, journal: Journal) -> list[Plan]:
    """Each plan with the version that its image, or else its queue's, stands for now."""
    of_queues = daemons.queue_images()
    names = [_own_image(plan, of_queues) for plan in plans]
    of_roles = (name for plan in plans for name in _role_images(plan).values())
    wanted = {name for name in (*names, *of_roles) if name and name != "default"}
    if not wanted:
        return plans
    try:
        images = daemons.managed_images(patient=False)
    except Fault:
        # A site need not have an image store. If this one does, results must not go stale for that.
        was_pinned = any(r.plan.image or r.plan.role_images for r in journal.records().values())
        if not was_pinned and not any(map(is_managed, wanted)):
            return plans
        images = daemons.managed_images(patient=True)
    pins: dict[str | None, PinnedImage] = {}
    for image in sorted(images, key=lambda image: image["version"]):
        pin = PinnedImage(f"{image['name']}@{image['version']}", image["digest"])
        pins[image["name"]] = pins[pin.label] = pin
    pinned = []
    for plan, name in zip(plans, names, strict=True):
        roles = {role: pins[image] for role, image in _role_images(plan).items() if image in pins}
        pinned.append(replace(plan, image=pins.get(name), role_images=roles))
    return pinned


def _own_image(plan: Plan, of_queues: dict[str, str | None]) -> str | None:
    """None if no node will have it, because each role names its own."""
    roles = plan.request.get("roles")
    if roles and len(_role_images(plan)) == len(roles):
        return None
    return plan.request.get("kernel") or of_queues.get(plan.request["queue"])


def _role_images(plan: Plan) -> dict[str, str]:
    roles = plan.request.get("roles", ())
    return {role["name"]: role["kernel"] for role in roles if "kernel" in role}
