"""The settings for mail to users and admins."""

from pathlib import Path
from typing import Annotated

from msgspec import Struct

from cobaltlike.config.reader import Section
from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Host, Port
from cobaltlike.parsing import fields


class MailSettings(Struct, frozen=True):
    """The `mail` section of the settings."""

    server: Host | None = None
    port: Port = 25
    sender: Annotated[str, fields.mailbox] = "cobaltlike"
    starttls: bool | None = None  # By default, whenever there is a `user` or a `ca_file`.
    ca_file: Path | None = None
    user: Annotated[str, fields.line] | None = None
    password_file: Section | None = None  # Only the queue-manager can read the file.

    def __post_init__(self) -> None:
        if (self.user is None) != (self.password_file is None):
            raise ValueError("user and password_file go together")
        if self.starttls is False and (self.user or self.ca_file):
            raise ValueError("user and ca_file need starttls")
        if self.user and not self.user.isascii():
            raise ValueError("the user's name must be ASCII")

    def password(self) -> Secret | None:
        """Raises SettingsError."""
        if self.password_file is None:
            return None
        secret = self.password_file.read(Secret)
        if not secret.reveal().isascii():
            self.password_file.fail("the password must be ASCII")
        return secret
