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
    names = [plan.request.get("kernel") or of_queues.get(plan.request["queue"]) for plan in plans]
    wanted = {name for name in names if name and name != "default"}
    if not wanted:
        return plans
    try:
        images = daemons.managed_images(patient=False)
    except Fault:
        # A site need not have an image store. If this one does, results must not go stale for that.
        was_pinned = any(record.plan.image for record in journal.records().values())
        if not was_pinned and not any(map(is_managed, wanted)):
            return plans
        images = daemons.managed_images(patient=True)
    pins: dict[str | None, PinnedImage] = {}
    for image in sorted(images, key=lambda image: image["version"]):
        pin = PinnedImage(f"{image['name']}@{image['version']}", image["digest"])
        pins[image["name"]] = pins[pin.label] = pin
    return [replace(plan, image=pins.get(name)) for plan, name in zip(plans, names, strict=True)]
