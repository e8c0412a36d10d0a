"""Nothing that a node writes can drive a terminal."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobaltlike.console.terminal_text import LiveFilter, plain

HARMFUL = [
    *("\x1b[6n", "\x1b[c", "\x1b[>0c", "\x1bZ", "\x05", "\x1b[21t", "\x1b[?1$p", "\x1b[0x"),
    *("\x1b]0;title\x07", "\x1b]52;c;cm0gLXJm\x1b\\", "\x1bP$qm\x1b\\", "\x1b_Ga=q\x1b\\"),
    *("\x1b[?1000h", "\x1b[?25;1004h", "\x1b[?4m", "\x1b[?u", "\x1b[5i", "\x1bc", "\x1b[3J"),
    *("\x1b[1;2;3;4;5T", "\x1b%@", "\x9b", "\x9d", "\x0e", "\u202e"),
]
DRAWING = "\x1b[?1049h\x1b[2J\x1b[3;14H\x1b[1;38;5;208mé\x1b[K\x1b[2;9r\x1bM\x1b(0q\x1b(B\r\n\t\b"
PIECES = [
    b"\x1b",
    b"[",
    b"]",
    b"6",
    b"n",
    b"m",
    b"c",
    b"?",
    b";",
    b"\x07",
    b"\\",
    b"\xc2",
    b"\x9b",
    b"\0",
    b"\b",
]


def live(pieces):
    return "".join(map(LiveFilter().feed, pieces))


def bytewise(text):
    return [bytes([byte]) for byte in text.encode()]


@pytest.mark.parametrize("sequence", HARMFUL, ids=ascii)
def test_what_answers_back_or_reaches_beyond_the_screen_never_passes(sequence):
    text = f"a{sequence}b"
    assert plain(text.encode()) == live([text.encode()]) == live(bytewise(text)) == "ab"


def test_an_editor_can_draw_on_a_live_console_only():
    assert live([DRAWING.encode()]) == live(bytewise(DRAWING)) == DRAWING
    assert plain(DRAWING.encode()) == "éq\n"


def test_a_title_that_never_ends_does_not_swallow_the_console():
    assert live([b"\x1b]0;title", b"\r\nlogin: "]) == "\r\nlogin: "
    assert live([b"\x1b]0;", *[b"x" * 100] * 20]).endswith("x" * 900)


def test_plain_text_has_its_line_ends_and_corrections_applied():
    assert plain(b"a\r\r\nb\n\rc\rlx\b \bs\r\n\r\n\xff") == "a\nb\nc\nls\n\n\ufffd"


@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_no_sequence_is_put_together_from_what_is_left(pieces):
    assert plain(b"".join(pieces)).isprintable()
    for shown in (live(pieces), live([b"".join(pieces)])):
        assert re.sub(r"\x1b\[[6;]*m|\x08", "", shown).isprintable()


@pytest.mark.parametrize("before", ["\x1b]0;ann@n1: ~\x07", "\x07", "\x0f", "\0\0"], ids=ascii)
def test_a_sequence_that_follows_a_control_character_stays_whole(before):
    """The first is how Debian's prompt begins."""
    data = f"{before}\x1b[01;32mann{before}\x1b]0;title\x07".encode()
    assert (plain(data), live([data])) == ("ann", "\x1b[01;32mann")
