"""A BMC that speaks IPMI 2.0 to the real ipmitool. ipmi_sim is never busy, and lacks suite 17."""

import hmac
import os
import socketserver
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from support.redfish_bmc import PASSWORD, Served

RMCP = b"\x06\x00\xff\x07"
#: By the number of the authentication algorithm: the cipher suite, its hash, and bytes kept of it.
SUITES = {1: (3, "sha1", 12), 3: (17, "sha256", 16)}
GUID = RANDOM = bytes(16)
COMMAND, SOL, OPEN, RAKP_1, RAKP_3, SEALED = 0, 1, 0x10, 0x12, 0x14, 0xC0
APP, CHASSIS = 6, 0


class Session:
    def __init__(self, theirs, algorithm):
        self.theirs, self.ours, self.sequence = theirs, os.urandom(4), 0
        _, self.hash, self.kept = SUITES[algorithm]

    def signed(self, data, key=None):
        return hmac.digest(key or PASSWORD.encode(), data, self.hash)

    def cipher(self, start):
        return Cipher(algorithms.AES(self.signed(b"\2" * 20, self.key)[:16]), modes.CBC(start))

    def opened(self, payload):
        plain = self.cipher(payload[:16]).decryptor().update(payload[16:])
        return plain[: -1 - plain[-1]]

    def sealed(self, kind, payload):
        start, padding = os.urandom(16), -(len(payload) + 1) % 16
        payload += bytes([*range(1, padding + 1), padding])
        self.sequence += 1
        payload = start + self.cipher(start).encryptor().update(payload)
        body = packet(SEALED | kind, payload, self.theirs, self.sequence)
        padding = -(len(body) + 2) % 4
        body += b"\xff" * padding + bytes([padding, 7])
        return body + self.signed(body, self.signed(b"\1" * 20, self.key))[: self.kept]


def packet(kind, payload, session=bytes(4), sequence=0):
    return struct.pack("<BB4sIH", 6, kind, session, sequence, len(payload)) + payload


def response(request, data):
    head, rest = bytes([request[3], request[1] + 4]), bytes([request[0], *request[4:6]]) + data
    return b"".join(part + bytes([-sum(part) % 256]) for part in (head, rest))


class IpmiBmc(Served, socketserver.UDPServer):
    """For `busy_s` after a change of power, it gives `busy_code` for each command about power."""

    busy_code = 0
    suites = (3,)
    refusal = 0x11  # The status for another suite.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.flags, self.boots, self.refusals = bytes(5), [], 0
        self.sessions = {}

    def finish_request(self, request, caller):
        if reply := self.answer(request[0][4:]):
            self.socket.sendto(RMCP + reply, caller)

    def answer(self, data):
        if data[0] == 0:  # It asks what we can do, in the old format.
            reply = response(data[10:], bytes([0, 1, 0x80, 4, 2, 0, 0, 0, 0]))
            return bytes(9) + bytes([len(reply)]) + reply
        _, kind, ours, _, length = struct.unpack_from("<BB4sIH", data)
        payload = data[12 : 12 + length]
        if kind == OPEN:
            return packet(kind + 1, payload[:1] + self.open(payload))
        if kind in (RAKP_1, RAKP_3):
            session = self.sessions[payload[4:8]]
            proof = (self.challenge if kind == RAKP_1 else self.accept)(session, payload)
            return packet(kind + 1, payload[:1] + bytes(3) + session.theirs + proof)
        session = self.sessions[ours]
        payload = session.opened(payload)
        if kind == SEALED | SOL:  # The serial port echoes.
            echo = bytes([payload[0], payload[0], len(payload) - 4, 0]) + payload[4:]
            return payload[0] and session.sealed(SOL, echo)
        data = self.carry_out(payload[1] >> 2, payload[5], payload[6:-1])
        if (payload[1] >> 2, payload[5]) == (APP, 0x3C):
            del self.sessions[ours]
        return session.sealed(COMMAND, response(payload, data))

    def status_for(self, suite):
        return 0 if suite in self.suites else self.refusal

    def open(self, payload):
        if status := self.status_for(SUITES[payload[12]][0]):
            self.refusals += 1
            return bytes([status, 0, 0]) + payload[4:8]
        session = Session(payload[4:8], payload[12])
        self.sessions[session.ours] = session
        return bytes([0, 4, 0]) + session.theirs + session.ours + payload[8:]

    def challenge(self, session, payload):
        session.random, login = payload[8:24], payload[24:25] + payload[27:]
        session.key = session.signed(session.random + RANDOM + login)
        signed = session.theirs + session.ours + session.random + RANDOM + GUID + login
        return RANDOM + GUID + session.signed(signed)

    def accept(self, session, payload):
        if payload[1]:
            del self.sessions[session.ours]
        return session.signed(session.random + session.ours + GUID, session.key)[: session.kept]

    def carry_out(self, function, command, data):
        """The completion code, and the data after it."""
        is_about_power = function == CHASSIS or (function, command) == (APP, 0x48)
        if self.busy_code and is_about_power and self.is_settling:
            self.refusals += 1
            return bytes([self.busy_code])
        if (function, command) == (CHASSIS, 2) and data[0] != self.on:
            self.on, self.busy_since = bool(data[0]), None
            if self.on:
                self.boots.append(self.flags[:2] == b"\xe0\x04")
                self.flags = bytes(5)  # As a job may leave them.
            self.on_switch(self.on)
        if (function, command, data[:1]) == (CHASSIS, 8, b"\5"):
            self.flags = data[1:]
        answers = {
            (APP, 0x01): bytes(11),
            (APP, 0x3B): b"\4",
            (APP, 0x3C): b"",
            (APP, 0x48): struct.pack("<IHHHH", 0, 200, 200, self.server_address[1], 0xFFFF),
            (APP, 0x49): b"",
            (CHASSIS, 1): bytes([self.on, 0, 0]),
            (CHASSIS, 2): b"",
            (CHASSIS, 8): b"",
            (CHASSIS, 9): b"\1\5" + self.flags,
        }
        return b"\0" + answers[function, command] if (function, command) in answers else b"\xc1"


class OpenBmc(IpmiBmc):
    """After phosphor-net-ipmid, which has no suite 3: "invalid authentication algorithm"."""

    suites = (17,)
    refusal = 0x04


class NodeBusy(IpmiBmc):
    """After the failures that ironic/drivers/modules/ipmitool.py repeats, as is the next."""

    busy_code = 0xC0


class OutOfSessions(IpmiBmc):
    def status_for(self, suite):
        return 0x01 if self.is_settling and suite == 3 else super().status_for(suite)
