"""A file's bytes as text."""

import pytest

from interp.readers.text import decode_text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_leaves_nothing_to_guess(encoding):
    assert decode_text("Zoë 王伟".encode(encoding), "a.txt") == ("Zoë 王伟", [])
