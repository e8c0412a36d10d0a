"""How each image has done in each pool. Each method that changes something is a transaction."""

from collections.abc import Collection
from statistics import median
from typing import Any

from msgspec.structs import replace

from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.state import SystemState
from cobaltlike.timing.deadlines import Deadlines

KEPT_TIMES = 25


class ImageStats:
    """The times that each image takes, and whether it is known to work."""

    def __init__(self, db: SystemState, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._records = db.images

    def note_up(self, node: Node, now: float) -> None:
        """A booting node has answered."""
        deploy = deploy_of(node)
        record = self._get(node.pool, deploy.image)
        record = replace(record, boots_s=self._with(record.boots_s, now - node.since, deploy.began))
        if is_managed(deploy.image) and deploy.cycled and deploy.woke:
            wake_s = deploy.woke - deploy.cycled
            record = replace(record, wakes_s=self._with(record.wakes_s, wake_s, deploy.cycled))
        if deploy.build_s is not None:
            builds_s = self._with(record.builds_s, deploy.build_s, deploy.began)
            record = replace(record, builds=record.builds + 1, builds_s=builds_s)
        self._put(replace(record, worked=now, changed=False) if deploy.from_scratch else record)

    def note_ready(self, node: Node, now: float) -> None:
        deploy = deploy_of(node)
        ended_write_ahead = DeployStep.WRITE in deploy.steps and deploy.build_s is None
        if deploy.boot_s is not None and deploy.attempt == 1 and not ended_write_ahead:
            awake = (
                max(deploy.woke or 0, deploy.began) if is_managed(deploy.image) else deploy.began
            )
            extra_s = max(now - awake - deploy.boot_s - (deploy.build_s or 0), 0)
            record = self._get(node.pool, deploy.image)
            self._put(replace(record, extras_s=self._with(record.extras_s, extra_s, deploy.began)))

    def note_released(self, node: Node, now: float) -> Node:
        """A node may have finished coming back from a job."""
        if node.returned is None or node.phase in (Phase.CLEANING, Phase.RELEASING):
            return node
        record, began = self._get(node.pool, node.returned[0]), node.returned[1]
        self._put(replace(record, releases_s=self._with(record.releases_s, now - began, began)))
        return replace(node, returned=None)

    def note_blame(self, pool: str, image: str, now: float) -> None:
        self._put(replace(self._get(pool, image), blamed=now))

    def managed_images(self) -> set[str]:
        """The managed images that have been tried."""
        return {record.image for record in self._records.values() if is_managed(record.image)}

    def forget(self, images: Collection[str]) -> None:
        for key, record in list(self._records.items()):
            if record.image in images:
                self._records.delete(key)

    def last_worked(self, pool: str, image: str) -> float:
        """When a node of the pool last came up with this image from scratch, or 0."""
        return self._get(pool, image).worked or 0

    def is_known_good(self, pool: str, image: str) -> bool:
        return self._get(pool, image).is_known_good

    def test_images(self, pool: str, test_image: str, installed: Collection[str]) -> list[str]:
        """The images that a node can be tested with, the best first."""
        records = [self._get(pool, image) for image in installed]
        good = [record for record in records if record.is_known_good]
        good.sort(key=lambda record: (record.image != test_image, -(record.worked or 0)))
        images = [record.image for record in good]
        if test_image in installed and test_image not in images:
            images.append(test_image)
        return images

    def report(self, installed: Collection[str]) -> list[dict[str, Any]]:
        """A row for each installed image, and each pool in which it has been tried."""
        return [
            {
                "name": image,
                "pool": record.pool or None,
                "builds": record.builds,
                "build_seconds": round(median(record.builds_s), 3) if record.builds_s else None,
                "boot_seconds": round(median(record.boots_s), 3) if record.boots_s else None,
                "last_worked": record.worked,
                "last_failed": record.blamed,
            }
            for image in installed
            for record in self._of(image) or [ImageRecord("", image)]
        ]

    def _of(self, image: str) -> list[ImageRecord]:
        records = (record for record in self._records.values() if record.image == image)
        return sorted(records, key=lambda record: record.pool)

    def _with(self, times_s: tuple[float, ...], took_s: float, began: float) -> tuple[float, ...]:
        is_sound = took_s >= 0 and self._deadlines.can_measure_from(began)
        return (*times_s, took_s)[-KEPT_TIMES:] if is_sound else times_s

    def _get(self, pool: str, image: str) -> ImageRecord:
        return self._records.get(f"{pool}/{image}") or ImageRecord(pool, image)

    def _put(self, record: ImageRecord) -> None:
        self._records.put(f"{record.pool}/{record.image}", record)
