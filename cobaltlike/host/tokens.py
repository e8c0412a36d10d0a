"""Tokens, which prove an identity over TLS. Only their digests are ever stored by a daemon."""

import hashlib
import secrets


def new_token() -> str:
    """Letters and digits, since Cobalt's clients paste a password into a URL."""
    return f"clt{secrets.token_hex(24)}"


def digest_of(token: str) -> str:
    """No salt and no slow hash: a token is 192 random bits, so there is nothing to guess."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
