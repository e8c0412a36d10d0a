"""Network boot through a Redfish system's boot source override."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from cobaltlike.drivers.power import Busy, Firmware, Pause, PowerError, Unreachable
from cobaltlike.drivers.power.bmc import ONLY_ONCE
from cobaltlike.drivers.power.redfish_service import Link, NotFound, RedfishService

_TARGET = "BootSourceOverrideTarget"
_ENABLED = "BootSourceOverrideEnabled"
_MODE = "BootSourceOverrideMode"
_MODES = {"bios": "Legacy", "uefi": "UEFI"}

_Boot = Mapping[str, Any]


class _Settings(Struct, rename="pascal"):
    settings_object: Link | None = None


class _Resource(Struct, rename="pascal"):
    boot: dict[str, Any] = {}
    settings: _Settings | None = field(name="@Redfish.Settings", default=None)


class BootOverride:
    """One system's boot source override.

    A property that the system's Settings resource has is written and read there, since such BMCs
    refuse it on the system itself.
    """

    def __init__(self, service: RedfishService, path: str, pause: Pause) -> None:
        self._service = service
        self._path = path
        self._pause = pause
        self._settings_paths: dict[str, str] = {}  # By property.

    async def set_network(self, firmware: Firmware | None) -> None:
        """Ask for PXE at every boot, or else at the next. Raises PowerError if it falls short."""
        boot = await self._read()
        if _TARGET not in boot:
            raise PowerError("has no boot source override")
        mode = _MODES[firmware] if firmware else boot.get(_MODE)
        # A Settings resource tells what was asked for, which need not be in force.
        if self._settings_paths or not _is_pxe(boot) or boot[_ENABLED] != "Continuous":
            boot = await self._set_target(boot.get(_ENABLED))
        # Some BMCs refuse any write of the mode, and some reset it when the target changes.
        if mode and boot.get(_MODE) not in (None, mode):
            boot = await self._set_mode(mode, boot[_ENABLED])
        if boot[_ENABLED] != "Continuous":
            raise PowerError(ONLY_ONCE)

    async def _set_target(self, enabled_now: object) -> _Boot:
        changes = []
        for enabled in ("Continuous", "Once"):
            changes.append({_TARGET: "Pxe", _ENABLED: enabled})
            if enabled == enabled_now:  # Some need the present value again, and some refuse it.
                changes.append({_TARGET: "Pxe"})
        return await self._first_that_works(changes)

    async def _set_mode(self, mode: str, enabled: str) -> _Boot:
        changes = [{_TARGET: "Pxe", _ENABLED: enabled, _MODE: mode}, {_MODE: mode}]
        try:
            return await self._first_that_works(changes)
        except Unreachable:
            raise
        except PowerError as error:
            # In the wrong mode the node may not boot at all, so its own boot order is safer.
            await self._write({_ENABLED: "Disabled"})
            kind = Busy if isinstance(error, Busy) else PowerError
            raise kind(f"did not take the mode {self._service.shown(str(mode))}: {error}") from None

    async def _first_that_works(self, changes: Sequence[_Boot]) -> _Boot:
        """The override as it was read back. Raises the last problem if no change works.

        Some BMCs refuse a value in the words that others use when they are busy.
        """
        errors: list[PowerError] = []
        for change in changes:
            try:
                boot = await self._apply(change)
            except Unreachable:
                raise
            except PowerError as error:
                errors.append(error)
                continue
            if errors and isinstance(errors[0], Busy):  # That may be over now.
                with suppress(PowerError):
                    return await self._apply(changes[0])
            return boot
        raise next((error for error in errors if isinstance(error, Busy)), errors[-1])

    async def _apply(self, change: _Boot) -> _Boot:
        await self._write(change)
        await self._pause()
        boot = await self._read()
        if not _is_pxe(boot) or (_MODE in change and boot.get(_MODE) != change[_MODE]):
            raise PowerError("took the boot source override, but does not report it")
        return boot

    async def _read(self) -> _Boot:
        system = await self._service.get(self._path, _Resource)
        pending = {}
        if link := system.settings and system.settings.settings_object:
            with suppress(NotFound):
                boot = (await self._service.get(link.path, _Resource)).boot
                pending = {name: boot[name] for name in (_TARGET, _ENABLED, _MODE) if name in boot}
                self._settings_paths = dict.fromkeys(pending, link.path)
        return system.boot | pending

    async def _write(self, change: _Boot) -> None:
        parts: dict[str, dict[str, Any]] = {}
        for name, value in change.items():
            parts.setdefault(self._settings_paths.get(name, self._path), {})[name] = value
        for path, part in parts.items():
            await self._pause()
            await self._service.patch(path, {"Boot": part})


def _is_pxe(boot: _Boot) -> bool:
    return boot.get(_TARGET) == "Pxe" and boot.get(_ENABLED) in ("Continuous", "Once")
