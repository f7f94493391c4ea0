"""Random tests of the key codec: round trip, order and containment."""

from decimal import Decimal

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ads.storage import codec

AWKWARD = "\0\x01a\x7f\xff\uffff\U0001f600"
NUMBERS = st.one_of(
    st.integers(-12, 12),
    st.integers(-(10**40), 10**40),
    st.builds(lambda digits, exponent: Decimal(f"{digits}e{exponent}"), st.integers(), st.integers(-4000, 4000)),
    st.decimals(-2, 2, places=2),
)
TEXTS = st.text(AWKWARD, max_size=4) | st.text()
BLOBS = st.lists(st.sampled_from([0, 1, 254, 255]), max_size=4).map(bytes) | st.binary()
VALUES = st.one_of(st.none(), st.booleans(), NUMBERS, TEXTS, BLOBS)
TUPLES = st.lists(VALUES, max_size=3)
AROUND_THE_CUT = st.integers(codec.EXACT_BYTES - 12, codec.EXACT_BYTES + 4)
LONG_VALUES = st.one_of(
    st.builds(lambda length, end: "x" * length + end, AROUND_THE_CUT, st.text(AWKWARD, max_size=4)),
    st.builds(lambda length, end: b"\0" * (length // 2) + end, AROUND_THE_CUT, BLOBS),
    st.builds(
        lambda length, sign, end: sign * (10**length + end),
        AROUND_THE_CUT,
        st.sampled_from([1, -1]),
        st.integers(0, 99),
    ),
)

thorough = settings(max_examples=500)


def ranked(value):
    kinds = (type(None), bool, int | Decimal, str, bytes)
    return next(rank for rank, kind in enumerate(kinds) if isinstance(value, kind)), 0 if value is None else value


def joined(values):
    return b"".join(map(codec.encode, values))


def order(left, right):
    return (left > right) - (left < right)


@thorough
@given(TUPLES)
def test_values_come_back_as_they_were(values):
    assert list(map(ranked, codec.decode(joined(values)))) == list(map(ranked, values))


@thorough
@given(TUPLES, TUPLES)
@example([2**53], [2**53 + 1])
@example([Decimal("-0.0"), 100], [0, Decimal("1.00E+2")])
@example([Decimal("-1.2")], [Decimal("-1.25")])
@example(["a", b"\xff"], ["a\0"])
def test_joined_keys_sort_as_tuples_do(left, right):
    assert order(joined(left), joined(right)) == order(list(map(ranked, left)), list(map(ranked, right)))


@thorough
@given(st.lists(NUMBERS, max_size=20) | st.lists(TEXTS, max_size=20) | st.lists(BLOBS, max_size=20))
def test_values_of_one_type_keep_their_order(values):
    assert sorted(values, key=codec.encode) == sorted(values)


@thorough
@given(TEXTS, TEXTS)
def test_a_prefix_holds_exactly_the_texts_that_begin_with_it(prefix, text):
    for whole in (text, prefix + text):
        assert codec.encode(whole).startswith(codec.text_prefix(prefix)) == whole.startswith(prefix)


@thorough
@given(VALUES | LONG_VALUES, st.binary())
def test_the_end_of_a_key_is_found_whatever_follows_it(value, rest):
    key = codec.abridged(codec.encode(value))
    assert len(key) <= codec.EXACT_BYTES + codec.DIGEST_BYTES
    assert codec.end_of(b"n/" + key + rest, 2) == 2 + len(key)


@thorough
@given(LONG_VALUES, LONG_VALUES)
def test_long_values_keep_apart_and_keep_their_order_up_to_the_cut(left, right):
    first, second = (codec.abridged(codec.encode(each)) for each in (left, right))
    assert (first == second) == (ranked(left) == ranked(right))
    if first[: codec.EXACT_BYTES] != second[: codec.EXACT_BYTES]:
        assert order(first, second) == order(ranked(left), ranked(right))
