"""The file in which an image is stored."""

import io
import zlib

import pytest

from cobaltlike.agent.image_file import MAX_FRAME, DamagedImage, Frame, decode, encode

FRAMES = [Frame.of(0, b"first"), Frame.of(100, b"second"), Frame(200, 0, b"")]
FILE = b"".join(encode(FRAMES))


@pytest.fixture
def contents(unpacked):
    return lambda file: [(one.offset, unpacked(one)) for one in decode(io.BytesIO(file).read)]


def test_frames_come_back_as_they_were(contents):
    assert contents(FILE) == [(0, b"first"), (100, b"second"), (200, b"")]
    largest = b"".join(encode([Frame.of(0, bytes(MAX_FRAME)), Frame(MAX_FRAME, 0, b"")]))
    assert len(contents(largest)[0][1]) == MAX_FRAME


def test_file_that_is_cut_anywhere_or_goes_on_is_damaged(contents):
    for file in [*(FILE[:length] for length in range(len(FILE))), FILE + b"\0"]:
        with pytest.raises(DamagedImage):
            contents(file)


@pytest.mark.parametrize(
    "frames",
    [
        [Frame.of(0, b"first"), Frame.of(4, b"overlaps")],
        [Frame.of(0, bytes(MAX_FRAME + 1))],
        [Frame(0, 5, zlib.compress(bytes(MAX_FRAME)))],
        [Frame(0, 5, zlib.compress(b"four"))],
        [Frame(0, 5, b"not zlib")],
        [Frame(0, 5, b"")],
        [Frame(0, 5, zlib.compress(b"first")[:-1] + b"?")],
    ],
)
def test_frame_that_is_not_what_it_claims_is_damaged(contents, frames):
    with pytest.raises(DamagedImage):
        contents(b"".join(encode([*frames, Frame(1 << 30, 0, b"")])))
