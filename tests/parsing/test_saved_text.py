import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cobaltlike.parsing.saved_text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["", "Name;Raum\nn1;Büro 3\n", "Überbau: ÄÖÜäöüß\n", "a: '§±÷¶©®°'", "# coding: cp1252\n€5"],
)
def test_the_text_is_the_same_however_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.real
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example("x: Ã©\n", "utf-8")
def test_unicode_is_never_taken_for_windows_1252(text, encoding):
    assert decode(f"#{text}".encode(encoding)) == f"#{text}"


def test_line_ends_become_those_of_unix():
    assert decode(b"a\r\nb\rc\n") == "a\nb\nc\n"


def test_bytes_that_are_no_text_are_refused():
    with pytest.raises(ValueError, match="save it as UTF-8"):
        decode(b"\x81\x8d\xff")


def test_qsub_starts_without_the_library():
    modules = "cobaltlike.cli.main, cobaltlike.cli.jobs.qsub, cobaltlike.client._https"
    code = f"import sys, {modules}; print('charset_normalizer' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
