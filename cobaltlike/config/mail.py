"""The settings for mail to users and admins."""

from typing import Annotated

from msgspec import Struct

from cobaltlike.config.values import Host, Port
from cobaltlike.parsing import fields


class MailSettings(Struct, frozen=True):
    """The `mail` section of the settings."""

    server: Host | None = None
    port: Port = 25
    sender: Annotated[str, fields.mailbox] = "cobaltlike"
