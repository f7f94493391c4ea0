"""All 4,096 combinations of rights against every decision. tests/protocol shows that requests meet these."""

import itertools

from ads.catalog import policy
from ads.model.errors import Refusal
from ads.model.requests import Operation
from ads.model.rights import Rights, parse_mask
from ads.operations.table import refuse_operation
from tests.protocol.test_rights import MASKS, holds

NEEDS = {
    ("add", False): "C",
    ("put", False): "CU",
    ("put", True): "CRU",
    ("set", False): "U",
    ("set", True): "RU",
    ("get", False): "R",
    ("delete", False): "D",
}


def passes(check, *arguments):
    try:
        check(*arguments)
    except Refusal:
        return False
    return True


def test_every_combination_of_rights_against_every_decision():
    for data, schema, dataspace in itertools.product(MASKS, repeat=3):
        rights = Rights(parse_mask(data), parse_mask(schema), parse_mask(dataspace))
        for (name, counter), needed in NEEDS.items():
            refused = refuse_operation(rights, Operation(name, None, 1, [], counter))
            assert (refused is None) == holds(data, needed)
        assert refuse_operation(rights, Operation("undeclared", None, 1, []))
        for needed in ("C", "U", "D", "CUD"):
            assert passes(policy.check_change_schema, rights, parse_mask(needed)) == holds(schema, needed)
        assert passes(policy.check_read_definition, rights) == ("R" in schema + dataspace)
        assert passes(policy.check_change_settings, rights) == ("U" in dataspace)
        assert passes(policy.check_remove, rights) == ("D" in dataspace)
        seen = policy.may_read_data(rights), policy.may_read_schema(rights), policy.may_see(rights)
        assert seen == ("R" in data, "R" in schema, "R" in dataspace)
