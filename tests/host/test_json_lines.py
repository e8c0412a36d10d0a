import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobaltlike.host.json_lines import MessageBuffer, MessageTooLong, encode


@pytest.mark.real
@given(st.lists(st.text()), st.integers(1, 50))
def test_messages_arrive_whole_however_the_stream_is_cut(messages, size):
    stream = b"".join(map(encode, messages))
    buffer = MessageBuffer()
    parts = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [json.loads(message) for part in parts for message in buffer.add(part)] == messages


def test_the_limit_is_for_each_message_and_holds_before_its_end_has_come():
    buffer = MessageBuffer(3)
    assert buffer.add(b"123\n456\n789") == [b"123", b"456"]
    with pytest.raises(MessageTooLong, match="limit of 3 bytes"):
        buffer.add(b"0")
