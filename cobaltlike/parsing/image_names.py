"""The name by which a job asks for an image."""

import re
from typing import Any

from cobaltlike.parsing import fields
from cobaltlike.parsing.text import quoted


def image_name(value: Any) -> str:
    """NAME, or NAME@VERSION for one version of a managed image."""
    name, at, version = fields.text(value).partition("@")
    fields.name(name)
    if at and not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise ValueError(f"{quoted(value)} is not NAME@VERSION, with a version such as 1")
    return str(value)
