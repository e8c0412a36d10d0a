"""A program: spalloc's own server, beside a board controller (BMP) that agrees to everything."""

import os
import signal
import socket
import struct
import sys
import threading

_VERSION, _OK = 0, 0x80
# A controller of version 1.00 is asked only to switch power.
_IDENTITY = struct.pack("<4xHHI", 256, 100, 0) + b"BC&MP/Spin5-BMP\0"


def answer(controller):
    while True:
        packet, sender = controller.recvfrom(1024)
        flags, tag, to_port, from_port, to_chip, from_chip, command, sequence = struct.unpack_from(
            "<2x4B4H", packet
        )
        header = (flags, tag, from_port, to_port, from_chip, to_chip, _OK, sequence)
        body = _IDENTITY if command == _VERSION else b""
        controller.sendto(struct.pack("<2x4B4H", *header) + body, sender)


def main():
    import spinnman.transceiver
    from spalloc_server import server

    controller = socket.socket(type=socket.SOCK_DGRAM)
    controller.bind(("127.0.1.1", 17893))
    threading.Thread(target=answer, args=[controller], daemon=True).start()
    spinnman.transceiver.BMP_POST_POWER_ON_SLEEP_TIME = 0.1
    # A run in the background inherits an ignored SIGINT, on which alone the server saves its jobs.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(os.getpid(), flush=True)
    sys.exit(server.main())


if __name__ == "__main__":
    main()
