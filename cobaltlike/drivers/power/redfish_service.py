"""The resources of one Redfish service, and what its refusals mean."""

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from cobaltlike.drivers.power import Busy, PowerError
from cobaltlike.drivers.power.redfish_http import Reply
from cobaltlike.drivers.power.redfish_login import Login

T = TypeVar("T")

_ADVICE = {
    401: "check 'user' and 'password_file'",
    403: "give the user the right to switch power and to set the boot device",
}
_NOT_NOW = re.compile(
    "InvalidOperationForSystemState|UnableToModifyDuringSystemPOST|SYS518"
    "|ResourceInUse|ServiceTemporarilyUnavailable|SessionLimitExceeded"
)


class NotFound(PowerError):
    """The service has nothing at this path."""


class _WrongETag(PowerError):
    """The service did not accept the If-Match header, or wants one."""


class Link(Struct):
    """A reference to another resource."""

    path: str = field(name="@odata.id")

    @property
    def id(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


_ERRORS = {404: NotFound, 409: Busy, 412: _WrongETag, 428: _WrongETag, 429: Busy, 501: PowerError}


class _Tagged(Struct):
    etag: str | None = field(name="@odata.etag", default=None)


class RedfishService:
    """Reads and changes the resources of one BMC."""

    def __init__(self, login: Login) -> None:
        self.shown = login.shown
        self._login = login

    async def get(self, path: str, kind: type[T]) -> T:
        return self._decode(path, await self._request("GET", path, None), kind)

    def _decode(self, path: str, reply: Reply, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = self.shown(f"{path} ({error})")
            raise PowerError(f"does not speak Redfish as expected at {problem}") from None

    async def post(self, path: str, content: object) -> None:
        await self._request("POST", path, msgspec.json.encode(content))

    async def patch(self, path: str, content: object) -> None:
        """Change a resource. Some BMCs need its ETag, and some refuse the very one they gave."""
        reply = await self._request("GET", path, None)
        etag = reply.etag or self._decode(path, reply, _Tagged).etag or ""
        body = msgspec.json.encode(content)
        for spelling in dict.fromkeys([etag, etag.removeprefix("W/")]):
            with suppress(_WrongETag):
                await self._request("PATCH", path, body, spelling)
                return
        await self._request("PATCH", path, body, "*")

    async def _request(self, method: str, path: str, body: bytes | None, etag: str = "") -> Reply:
        reply = await self._login.request(method, path, body, {"If-Match": etag} if etag else {})
        if reply.is_success:
            return reply
        detail = _ADVICE.get(reply.code) or self.shown(_message(reply.body)) or "no reason given"
        problem = f"refused {method} {self.shown(path)} with HTTP {reply.code}: {detail}"
        raise _kind_of_error(method, reply)(problem)


def _kind_of_error(method: str, reply: Reply) -> type[PowerError]:
    """A 400 for a PATCH is mostly about the values, and for a reset mostly about the moment."""
    if reply.code >= 400 and _NOT_NOW.search(reply.body.decode(errors="replace")):
        return Busy
    may_pass = reply.code >= 500 or (reply.code, method) == (400, "POST")
    return _ERRORS.get(reply.code, Busy if may_pass else PowerError)


def _message(body: bytes) -> str:
    """The most specific words in a Redfish error. iLO gives only a message's id and arguments."""
    try:
        error: Any = msgspec.json.decode(body)["error"]
        detail = (error.get("@Message.ExtendedInfo") or [{}])[0]
        by_id = [detail.get("MessageId") or detail.get("MessageID"), *detail.get("MessageArgs", ())]
        return str(
            detail.get("Message") or " ".join(map(str, filter(None, by_id))) or error["message"]
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""
