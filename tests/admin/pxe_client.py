"""Asks for a boot file as firmware does, and prints the answer. usage: MAC ARCH [PROXY]"""

import json
import socket
import sys


def request(mac, arch, kind, address="0.0.0.0"):
    head = b"\1\1\6\0ours\0\0\x80\0" + socket.inet_aton(address) + bytes(12)
    head += bytes.fromhex(mac.replace(":", "")).ljust(208, b"\0") + bytes([99, 130, 83, 99])
    options = {53: bytes([kind]), 60: b"PXEClient", 93: arch.to_bytes(2), 55: bytes([1, 6, 12, 43])}
    return head + b"".join(bytes([n, len(v)]) + v for n, v in options.items()) + b"\xff"


def answer(packet):
    options, rest = {}, packet[240:]
    while rest[0] != 255:
        options[rest[0]], rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
    return {
        "address": socket.inet_ntoa(packet[16:20]),
        "server": socket.inet_ntoa(packet[20:24]),
        "file": packet[108:236].rstrip(b"\0").decode(),
        "name": options.get(12, b"").decode(),
        "dns": 6 in options,
    }


def ask(mac, arch, proxy=None):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"node")
        client.bind(("", 68))
        client.settimeout(1)
        if proxy:
            packet = request(mac, arch, 3, "10.1.9.9")
            if not arch:  # A BIOS chooses the first item of the menu.
                packet = packet[:-1] + bytes([43, 7, 71, 4, 128, 0, 0, 0, 255, 255])
            client.sendto(packet, (proxy, 4011))
        else:
            client.sendto(request(mac, arch, 1), ("255.255.255.255", 67))
        try:
            return answer(client.recv(2000))
        except TimeoutError:
            return None


if __name__ == "__main__":
    print(json.dumps(ask(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])))
