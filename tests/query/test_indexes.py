"""An index tells apart values that differ only in their last character or digit."""

import operator

import pytest

from ads.storage.codec import EXACT_BYTES
from tests.support.wire import Space, row, schema, tag

TEXTS = ["x" * length + end for length in (70, *range(EXACT_BYTES - 4, EXACT_BYTES), 2000) for end in ("", "a", "é")]
NUMBERS = [sign * (10**digits + end) for digits in (30, EXACT_BYTES + 50) for end in range(3) for sign in (1, -1)]


@pytest.mark.parametrize("column, values", [("v*", TEXTS), ("v:integer*", NUMBERS)], ids=["text", "integer"])
def test_long_values_are_found_by_each_comparison(admin, column, values):
    space = Space(admin, admin.new_space(schema(t=column), data_type="column").name, "t")
    rows = {f"k{number:02}": value for number, value in enumerate(values)}
    space.do("put", *(row(key, {"v": str(value)}) for key, value in rows.items())).ok()
    tests = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
    if values is TEXTS:
        tests["prefix"] = str.startswith
    asked = [(name, value) for name in tests for value in values]
    queries = [tag("query", tag("where", tag(name, str(value), field="v")), table="t") for name, value in asked]
    for (name, value), found in zip(asked, admin.request(space.name, *queries).ok().root, strict=True):
        assert [each.get("key") for each in found] == [key for key in rows if tests[name](rows[key], value)]
        if name == "eq" and not admin.encrypts:  # An encrypted dataspace has no indexes.
            assert found.get("examined") == "1"
