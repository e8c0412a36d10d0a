"""Sends an image file to the store, from where an earlier try stopped."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

from cobaltlike.faults import Fault
from cobaltlike.imaging.packing import ImageFile, Progress

PATIENCE_S = 120  # For the store to come back during an upload.
TIMEOUT_S = 1800  # The store reads the whole image before it answers the last call.

_CHUNK = 4 << 20


class Added(NamedTuple):
    """The version that an upload became."""

    name: str
    version: int

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"


def upload(call: Callable[..., Any], name: str, image: ImageFile, progress: Progress) -> Added:
    """`call` calls the store, and tries again while it is away. Each call here may be repeated."""
    details = (image.digest, image.size, image.format.value, image.needs)
    begun = call("begin_image_upload", name, *details)
    received = begun["received"]
    with open(image.path, "rb") as file:
        while received < image.size:
            progress("uploading", received, image.size)
            offset = file.seek(received)
            chunk = base64.b64encode(file.read(_CHUNK)).decode()
            received = call("add_image_chunk", begun["upload"], offset, chunk)
            if received == offset:
                raise Fault(f"the image store takes nothing after byte {offset:,}")
    progress("verifying", 0, 0)
    added = call("finish_image_upload", begun["upload"])
    return Added(added["name"], added["version"])
