"""An APC rack PDU, as far as SNMP v1 and v2c can tell."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

from pyasn1.codec.ber import decoder, encoder
from pyasn1.error import PyAsn1Error
from pysnmp.error import PySnmpError
from pysnmp.proto import api

_COMMAND = (1, 3, 6, 1, 4, 1, 318, 1, 1, 12, 3, 3, 1, 1, 4)
_STATE = (1, 3, 6, 1, 4, 1, 318, 1, 1, 12, 3, 5, 1, 1, 4)
_ON = 1
_OFF = 2
_NO_SUCH_NAME = 2
_BAD_VALUE = 3


class Load(Protocol):
    """What is plugged into an outlet."""

    @property
    def powered(self) -> bool: ...

    def switch(self, on: bool) -> None: ...


class Pdu(asyncio.DatagramProtocol):
    """A simulated PDU, which answers SNMP requests for its outlets."""

    def __init__(self, community: str, outlets: Mapping[int, Load]) -> None:
        self._community = community.encode()
        self._outlets = outlets

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, sender: Any) -> None:
        try:
            snmp = api.PROTOCOL_MODULES[int(api.decodeMessageVersion(data))]
            request, _ = decoder.decode(data, asn1Spec=snmp.Message())
            if bytes(snmp.apiMessage.get_community(request)) != self._community:
                return  # Like a real one, it does not say so.
            response = snmp.apiMessage.get_response(request)
            self._answer(snmp, snmp.apiMessage.get_pdu(request), snmp.apiMessage.get_pdu(response))
        except (PyAsn1Error, PySnmpError, KeyError):
            return
        self._transport.sendto(encoder.encode(response), sender)

    def _answer(self, snmp: Any, request: Any, response: Any) -> None:
        bindings = snmp.apiPDU.get_varbinds(request)
        setting = request.isSameTypeWith(snmp.SetRequestPDU())
        for index, (oid, value) in enumerate(bindings, start=1):
            if error := self._check(tuple(oid), value if setting else None):
                snmp.apiPDU.set_error_status(response, error)
                snmp.apiPDU.set_error_index(response, index)
                break
        else:
            loads = [(oid, self._outlets[oid[-1]], value) for oid, value in bindings]
            if setting:
                for _, load, value in loads:
                    load.switch(value == _ON)
            else:
                bindings = [
                    (oid, snmp.Integer(_ON if one.powered else _OFF)) for oid, one, _ in loads
                ]
        snmp.apiPDU.set_varbinds(response, bindings)

    def _check(self, oid: tuple[int, ...], written: Any) -> int:
        columns = (_COMMAND, _STATE) if written is None else (_COMMAND,)
        if oid[:-1] not in columns or oid[-1] not in self._outlets:
            return _NO_SUCH_NAME
        return 0 if written is None or written in (_ON, _OFF) else _BAD_VALUE
