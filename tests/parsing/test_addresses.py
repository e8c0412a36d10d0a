import pytest

from cobaltlike.parsing.addresses import as_mac


@pytest.mark.parametrize(
    "text", ["0a 0b 0c 0d 0e 0f", "0A.0B.0C.0D.0E.0F", "0a0b:0c0d:0e0f", "0a0b0c-0d0e0f"]
)
def test_switches_spellings_of_a_mac_are_understood(text):
    assert as_mac(text) == "0a:0b:0c:0d:0e:0f"


@pytest.mark.parametrize(
    "text", ["a0b0c0d0e0f", "0a:0b:0c:0d:0e:0f:10", "0a::0c:0d:0e:0f", "0a0.b0c0d.0e0f", "10.0.0.1"]
)
def test_a_mac_with_a_digit_too_many_or_too_few_is_not_guessed_at(text):
    assert as_mac(text) is None
