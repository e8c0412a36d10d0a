"""The SSH keys that belong to one run of a job with a managed image."""

from msgspec import Struct


class RunKeys(Struct, frozen=True, gc=False):
    """Two Ed25519 pairs in OpenSSH's formats. All nodes of the run share the host key."""

    login: str
    login_public: str
    host: str
    host_public: str
