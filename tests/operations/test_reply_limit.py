"""A reply's limit counts by estimates, which must never be below what is rendered."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from ads.model.results import Outcome
from ads.operations.items import ABSENT, OTHER_VERSION
from ads.operations.reply_limit import ReplyLimit
from ads.operations.table import OPERATIONS
from ads.protocol.responses import measure

LATEST = 253_402_300_799_000
TEXTS = st.builds(lambda text, times: text * times, st.text('"&<\ra\U0001f600', max_size=3), st.integers(1, 300))
SCALARS = TEXTS | st.binary(max_size=300)
VALUES = {
    "key-value": SCALARS,
    "column": st.dictionaries(st.text("aé\U00020000", min_size=1, max_size=9), SCALARS, max_size=9),
    "document": TEXTS | st.builds(lambda text: [text, 2**62, LATEST], TEXTS),
}


@settings(max_examples=300)
@given(st.sampled_from(list(VALUES)), st.integers(0, 20_000), st.data())
def test_exactly_the_items_that_fit_are_let_in(data_type, size, data):
    found = st.builds(Outcome, TEXTS, st.just(2**62), VALUES[data_type], st.sampled_from([0, LATEST]))
    failed = st.builds(Outcome, TEXTS, failure=st.sampled_from([ABSENT, OTHER_VERSION]))
    pages = data.draw(st.lists(st.lists(found | failed, min_size=1, max_size=6), max_size=4))
    step = SimpleNamespace(definition=SimpleNamespace(data_type=data_type), type=OPERATIONS["get"])
    limit, rendered = ReplyLimit(measure, 1000, size), 0
    for page in pages:
        count = limit.fit(page, step)
        rendered += measure(page[:count], data_type, reports_success=False)
        assert rendered <= size
        if count < len(page):
            assert rendered + measure([page[count]], data_type, reports_success=False) > size
