"""Receipts outlive their process, whatever their size and whatever a crash left of the file."""

from hypothesis import given, settings
from hypothesis import strategies as st

from ads.storage.receipts import Receipts


@settings(max_examples=50)
@given(
    space=st.from_regex(r"[a-z0-9]{1,32}", fullmatch=True),
    era=st.integers(0, 2**62),
    position=st.integers(1, 2**80),
    cut=st.floats(0, 1),
)
def test_receipts_are_read_back_whole_or_not_at_all(tmp_path_factory, space, era, position, cut):
    path, written, read = tmp_path_factory.mktemp("evidence") / "file", Receipts(), Receipts()
    written.keep_in(path)
    written.begin_era(era)
    written.note_log(space, position, b"entry")
    written.note_commit(space, b"w/" + b"f" * 16, 2**63 - 1, 2**47)
    receipts = written.receipts()
    written.close()
    read.keep_in(path)
    assert read.receipts() == receipts and len(receipts) == 3 and read.era == era
    content = path.read_bytes()
    path.write_bytes(content[: round(len(content) * cut)])
    assert read.receipts() <= receipts
    read.close()
