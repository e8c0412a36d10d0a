"""As much of telnet as a serial line needs.

Twisted's own raises on a command that it does not know, and keeps a subnegotiation of any length.
"""

import re

_IAC, _DONT, _DO, _WONT, _WILL, _BEGIN, _END = 255, 254, 253, 252, 251, 250, 240
_BINARY, _ECHO, _NO_GO_AHEAD = 0, 1, 3
#: For each request: the options that we agree to, and the words for yes and no.
_ANSWERS = {
    _WILL: ({_BINARY, _ECHO, _NO_GO_AHEAD}, _DO, _DONT),
    _DO: ({_BINARY, _NO_GO_AHEAD}, _WILL, _WONT),
}
_COMMAND = re.compile(rb"(\xff(?:[\xfb-\xfe].?|.)?)", re.DOTALL)


class TelnetCodec:
    """Takes telnet's commands out of what arrives, and keeps keys from being read as commands."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._is_in_subnegotiation = False
        self._answered: set[tuple[int, int]] = set()

    def encode(self, keys: bytes) -> bytes:
        keys = keys.replace(b"\xff", b"\xff\xff")
        return keys if (_DO, _BINARY) in self._answered else keys.replace(b"\r", b"\r\0")

    def decode(self, data: bytes) -> tuple[bytes, bytes]:
        """The console's text, and what to send back."""
        text, answers = bytearray(), bytearray()
        pieces = _COMMAND.split(self._unfinished + data)
        self._unfinished = b""
        for piece in filter(None, pieces):
            if piece[0] != _IAC or piece == b"\xff\xff":
                if not self._is_in_subnegotiation:
                    text += b"\xff" if piece[0] == _IAC else piece
            elif len(piece) == 1 or (len(piece) == 2 and piece[1] >= _WILL):
                self._unfinished = piece
            elif len(piece) == 3:
                answers += self._answer(piece[1], piece[2])
            elif piece[1] in (_BEGIN, _END):
                self._is_in_subnegotiation = piece[1] == _BEGIN
        return bytes(text), bytes(answers)

    def _answer(self, request: int, option: int) -> bytes:
        """Each request is answered once, so that no two ends can answer each other for ever."""
        if request not in _ANSWERS or (request, option) in self._answered:
            return b""
        self._answered.add((request, option))
        agreed, yes, no = _ANSWERS[request]
        return bytes([_IAC, yes if option in agreed else no, option])
