"""Switched PDUs, over SNMP v1, v2c or v3."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from typing import Annotated, Any, Literal

from msgspec import Struct
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as snmp
from pysnmp.proto import errind
from twisted.internet.defer import Deferred

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Host, Period, Port
from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.pdu_models import MODELS, Model
from cobaltlike.parsing.text import quoted, suggestion

_AUTH = {
    "md5": snmp.USM_AUTH_HMAC96_MD5,
    "sha": snmp.USM_AUTH_HMAC96_SHA,
    "sha256": snmp.USM_AUTH_HMAC192_SHA256,
    "sha512": snmp.USM_AUTH_HMAC384_SHA512,
}
_PRIVACY = {"aes": snmp.USM_PRIV_CFB128_AES, "des": snmp.USM_PRIV_CBC56_DES}
_RESENDS = 2


def _model_name(text: str) -> str:
    if text not in MODELS:
        raise ValueError(f"{quoted(text)} is not a known model{suggestion(text, MODELS)}")
    return text


class SnmpPdu:
    """The power driver for PDUs that speak SNMP."""

    batch_size = 12
    device_per_outlet = False

    class Settings(Struct, frozen=True):
        address: Host
        port: Port = 161
        model: Annotated[str, _model_name] | None = None
        oids: Model | None = None
        version: Literal["1", "2c", "3"] = "2c"
        community_file: Secret | None = None
        user: str | None = None
        auth: Literal["md5", "sha", "sha256", "sha512"] = "sha"
        auth_key_file: Secret | None = None
        privacy: Literal["aes", "des"] = "aes"
        privacy_key_file: Secret | None = None
        timeout_s: Period = 2

        def __post_init__(self) -> None:
            if (self.model is None) == (self.oids is None):
                raise ValueError(f"give either 'model' ({', '.join(MODELS)}) or 'oids'")
            if self.version != "3" and self.community_file is None:
                raise ValueError("'community_file' is required for SNMP 1 and 2c")
            if self.version == "3" and not (self.user and self.auth_key_file):
                raise ValueError("'user' and 'auth_key_file' are required for SNMP 3")
            if self.privacy == "des" and not self.privacy_key_file:
                raise ValueError("'privacy' has no use without 'privacy_key_file'")
            for key in filter(None, (self.auth_key_file, self.privacy_key_file)):
                if len(key.reveal()) < 8:
                    raise ValueError(f"the key in {key.path} needs at least 8 characters")

    def __init__(self, settings: Settings, reactor: object) -> None:
        self._settings = settings
        self._model = settings.oids or MODELS[str(settings.model)]
        files = settings.community_file, settings.auth_key_file, settings.privacy_key_file
        keys = [secret and secret.reveal() for secret in files]
        login = settings.version, settings.user, settings.auth, settings.privacy
        self._engine, self._login = _session(*login, *keys)
        self._target: Any = None

    def outlet(self, text: str) -> str:
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){0,4}", text):
            raise ValueError(f"{quoted(text)} is not an outlet's number, such as 3 or 1.2.3")
        index = ".".join(str(int(part)) for part in text.split("."))
        prefix = self._model.index_prefix
        return f"{prefix}.{index}" if prefix and "." not in index else index

    async def switch(self, outlets: Sequence[str], on: bool) -> None:
        model = self._model
        oid, value = (model.on_oid, model.on_value) if on else (model.off_oid, model.off_value)
        await self._ask(snmp.set_cmd, [(f"{oid}.{one}", snmp.Integer(value)) for one in outlets])

    async def read(self, outlets: Sequence[str]) -> Mapping[str, bool | None]:
        model = self._model
        wanted = [(f"{model.state_oid}.{outlet}", snmp.Null("")) for outlet in outlets]
        values = await self._ask(snmp.get_cmd, wanted)
        meanings = {model.state_on: True, model.state_off: False}
        try:
            return {
                one: meanings.get(int(value)) for one, value in zip(outlets, values, strict=True)
            }
        except (TypeError, ValueError):
            # A missing outlet is a success whose value is NoSuchInstance.
            raise PowerError("has no state: check the outlet's number and the model") from None

    async def _ask(self, command: Any, bindings: list[tuple[str, Any]]) -> list[Any]:
        # pysnmp needs a task of asyncio's own around it.
        task = asyncio.ensure_future(self._exchange(command, bindings))
        indication, status, _, answers = await Deferred.fromFuture(task)
        if indication:
            self._target = None  # Its name may stand for another address by now.
            raise Unreachable(
                f"cannot be asked at {self._settings.address}: {str(indication).lower()}"
                " (a wrong community or key looks the same)"
            )
        if status:
            raise PowerError(
                f"refused with {status.prettyPrint()}: check the outlet's number, the model,"
                " and that the login may write"
            )
        return [value for _, value in answers]

    async def _exchange(self, command: Any, bindings: list[tuple[str, Any]]) -> Any:
        settings = self._settings
        objects = [snmp.ObjectType(snmp.ObjectIdentity(oid), value) for oid, value in bindings]
        transport = snmp.Udp6TransportTarget if ":" in settings.address else snmp.UdpTransportTarget
        try:
            self._target = self._target or await transport.create(
                (settings.address, settings.port), timeout=settings.timeout_s, retries=0
            )
            arguments = self._engine, self._login, self._target, snmp.ContextData(), *objects
            return await _resending(
                partial(command, *arguments, lookupMib=False), settings.timeout_s
            )
        except (PySnmpError, OSError) as error:
            raise Unreachable(f"cannot be asked: {str(error).partition(' caused by')[0]}") from None


async def _resending(send: Callable[[], Awaitable[Any]], timeout_s: float) -> Any:
    """pysnmp would go on resending a command that we have given up, over a later one's head.

    Its timers also stand still when the clock is set back.
    """
    for _ in range(1 + _RESENDS):
        try:
            async with asyncio.timeout(timeout_s):
                reply = await send()
        except TimeoutError:
            reply = errind.requestTimedOut, None, None, ()
        if not reply[0]:
            break
    return reply


@cache
def _session(
    version: str,
    user: str | None,
    auth: str,
    cipher: str,
    community: str,
    auth_key: str,
    privacy_key: str,
) -> tuple[Any, Any]:
    """One engine for each login: an engine is slow to make, and keeps one set of keys per user."""
    if version != "3":
        return snmp.SnmpEngine(), snmp.CommunityData(community, mpModel=int(version != "1"))
    privacy = _PRIVACY[cipher] if privacy_key else None
    return snmp.SnmpEngine(), snmp.UsmUserData(user, auth_key, privacy_key, _AUTH[auth], privacy)
