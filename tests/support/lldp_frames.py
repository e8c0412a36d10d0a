"""LLDP frames, as switches send them."""

HEADER = bytes.fromhex("0180c200000e 020000000009 88cc")
CHASSIS = b"\x04\x02\0\0\0\0\x09"


def field(kind, value):
    return (kind << 9 | len(value)).to_bytes(2) + value


def frame(port=b"\x05Gi1/0/7", name=b"sw1", description=b"", time_to_live=120):
    """The first byte of `port` is its subtype."""
    values = (CHASSIS, port, time_to_live.to_bytes(2), description, name)
    fields = (field(kind, value) for kind, value in enumerate(values, 1) if value)
    return HEADER + b"".join(fields) + field(0, b"")
