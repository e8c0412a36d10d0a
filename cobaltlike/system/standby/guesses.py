"""Chooses the image for each standby node that is kept for no job and no reservation."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cobaltlike.config.settings import Pool
from cobaltlike.model.demand import ImageUse
from cobaltlike.model.managed_images import ListedImage
from cobaltlike.model.nodes import Node
from cobaltlike.planner.standby import likeliest_image
from cobaltlike.system.agents.progress import QUICK_ERASE_S
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.deploy.step_choice import is_erased_between_users


class Images:
    """The catalogue at one moment, by NAME@VERSION. A bare NAME stands for its newest version."""

    def __init__(self, images: Sequence[ListedImage]) -> None:
        oldest_first = sorted(images, key=lambda image: image.version)
        self.named = {name: one for one in oldest_first for name in (one.name, one.label)}
        self.public = {image.label for image in images if image.all}

    def brought_up_to_date(self, use: ImageUse) -> ImageUse:
        """Whoever used an image will ask for the version that has been added since."""
        newest = self.named.get(use.image.partition("@")[0])
        return replace(use, image=newest.label) if newest and newest.added > use.time else use


class Guesses:
    """One round of guesses in a pool. Each counts what the `unclaimed` nodes have by then."""

    def __init__(
        self,
        images: Images,
        waiting: Sequence[ImageUse],
        recent: Iterable[ImageUse],
        unclaimed: Iterable[Node],
        pool: Pool,
    ) -> None:
        self._images = images
        self._waiting = waiting
        self._recent = [images.brought_up_to_date(use) for use in recent]
        self._held = Counter(filter(None, (node.image_ahead for node in unclaimed)))
        self._pool = pool
        names = {use.image for use in (*waiting, *self._recent)}
        self._asked = [images.named[name] for name in names if name in images.named]

    def next_for(self, node: Node) -> ListedImage | None:
        """A wrong guess of a private image has to be erased, which must be quick."""
        erase_s = deploy_of(node).erase_s
        is_quick = erase_s is not None and erase_s <= QUICK_ERASE_S
        allowed = (image for image in self._asked if image.all or is_quick)
        fit = {image.label for image in allowed if suits(image, node, self._pool)}
        if not fit:
            return None
        waiting = [use for use in self._waiting if use.image in fit]
        recent = [use for use in self._recent if use.image in fit]
        if (label := likeliest_image(waiting, recent, self._held)) is None:
            return None
        self._held[label] += 1
        return self._images.named[label]


def suits(image: ListedImage, node: Node, pool: Pool) -> bool:
    """Where disks are never erased, the next user could read a private image."""
    is_safe = image.all or is_erased_between_users(node, pool)
    may_start = image.by_admin or pool.give_root
    return is_safe and may_start and image.needs <= (node.disk_size or 0)
