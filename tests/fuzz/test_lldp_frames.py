"""Whatever is on a cable, the agent gets two short names from it, or nothing."""

from support.fuzzing import capped, made_by
from support.lldp_frames import HEADER, field, frame

from cobaltlike.agent.lldp import parse_frame

SAMPLES = [frame(), frame(b"\x07512", description=b"ge-0/0/3"), frame(b"\x03abcdef", b"")]


def damaged(random):
    data = bytearray(random.choice(SAMPLES))
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randint(len(HEADER) - 2, len(HEADER) + 40)
        noise = random.randbytes(random.choice([0, 1, 1, 2, 7, 511]))
        piece = random.choice([noise, field(random.randrange(8), noise) * random.choice([1, 30])])
        data[start : start + random.choice([0, 1, len(piece), 9000])] = piece
    return bytes(data)


def test_frames(fuzz):
    def check(frames):
        with capped():
            for neighbour in filter(None, map(parse_frame, frames)):
                assert all(name.isprintable() and 0 < len(name) <= 255 for name in neighbour)

    fuzz(made_by(lambda random: [damaged(random) for _ in range(100)]), check)
