"""Network boot through IPMI's system boot options.

The requests are raw bytes, since some versions of `ipmitool chassis bootdev` drop one of the
options `persistent` and `efiboot` when they are given both.
"""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from cobaltlike.drivers.power import Busy, Firmware, Pause, PowerError, Unreachable
from cobaltlike.drivers.power.bmc import ONLY_ONCE

#: Sends a request, and returns the reply in hexadecimal. Raises PowerError.
Send = Callable[[bytes], Awaitable[str]]

_GET_FLAGS = bytes([0x00, 0x09, 0x05, 0x00, 0x00])
_SET_FLAGS = bytes([0x00, 0x08, 0x05])
# Otherwise the BMC drops the flags after 60 s, or when the node restarts by itself.
_KEEP_FLAGS = bytes([0x00, 0x08, 0x03, 0x1F])

_VALID = 0x80
_PERSISTENT = 0x40
_EFI = 0x20
_DEVICE_BITS = 0x3C
_PXE = 0x04


class _Flags(NamedTuple):
    options: int
    device: int

    @property
    def firmware(self) -> Firmware | None:
        """Flags that are not in use are zero on a UEFI node too, so zero does not prove BIOS."""
        if self.options & _EFI:
            return "uefi"
        return "bios" if self.options & _VALID else None


async def set_boot_flags(send: Send, firmware: Firmware | None, pause: Pause) -> None:
    """Ask for PXE at every boot, or else at the next. Raises PowerError if it falls short."""
    if firmware is None:
        before = await _read(send)
        firmware = before.firmware if before else None
        if firmware is None:
            raise PowerError(
                "does not report a boot mode, and IPMI cannot set the boot device without one;"
                " set the node's 'firmware' attribute to bios or uefi"
            )
        await pause()
    await _if_supported(send, _KEEP_FLAGS)
    await pause()
    once = _VALID | (_EFI if firmware == "uefi" else 0)
    persistent = await _if_supported(send, _setting(once | _PERSISTENT)) is not None
    await pause()
    if not persistent:
        await send(_setting(once))
        await pause()
    if after := await _read(send):
        _check(after, firmware)
    if not persistent:
        raise PowerError(ONLY_ONCE)


def _setting(options: int) -> bytes:
    return _SET_FLAGS + bytes([options, _PXE, 0, 0, 0])


def _check(flags: _Flags, firmware: Firmware) -> None:
    if flags.device != _PXE:
        raise PowerError("took the boot flags, but does not report PXE as the boot device")
    if not flags.options & _VALID:
        return  # Some report the device alone.
    if flags.firmware != firmware:
        raise PowerError(f"took the boot flags, but reports {flags.firmware} and not {firmware}")
    if not flags.options & _PERSISTENT:
        raise PowerError(ONLY_ONCE)


async def _read(send: Send) -> _Flags | None:
    """None if the BMC does not tell. The reply is a version, the parameter's number and flags."""
    reply = bytes.fromhex(
        "".join(re.findall(r"\b[0-9a-f]{2}\b", await _if_supported(send, _GET_FLAGS) or ""))
    )
    return _Flags(reply[2], reply[3] & _DEVICE_BITS) if len(reply) >= 4 else None


async def _if_supported(send: Send, request: bytes) -> str | None:
    """The reply, or None if the BMC refuses."""
    try:
        return await send(request)
    except (Busy, Unreachable):
        raise
    except PowerError:
        return None
