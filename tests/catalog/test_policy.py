"""All 4,096 combinations of rights against every decision. tests/protocol shows that requests meet these."""

import itertools
import random

from ads.catalog import policy
from ads.model.dataspaces import Interest
from ads.model.errors import Refusal
from ads.model.requests import Item, Operation, Range
from ads.model.rights import Caller, R, Rights, Scope, added_up, parse_mask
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


def may_touch(rights, name, table, key, counter=False):
    operation, needed = Operation(name, table, 1, [], counter), parse_mask(NEEDS[name, False])
    if refuse_operation(rights, operation):
        return False
    reach = policy.reach_of(rights, operation, needed)
    return not reach or not policy.refuse_item(reach, Item(key, counters={"n": None} if counter else None))


def test_every_combination_of_wide_and_narrow_rights_against_every_operation():
    for wide, of_table, of_prefix in itertools.product(MASKS, repeat=3):
        scopes = added_up([Scope("t", "", parse_mask(of_table)), Scope(None, "a/", parse_mask(of_prefix))])
        rights = Rights(parse_mask(wide), scopes=scopes)
        for table, key in itertools.product("tu", ("a/1", "a")):
            held = wide + of_table * (table == "t") + of_prefix * (key == "a/1")
            for (name, counter), needed in NEEDS.items():
                assert may_touch(rights, name, table, key, counter) == holds(held, needed)
            assert passes(policy.check_watch, rights, Interest(prefix=key, table=table)) == ("R" in held)


def words(longest):
    return ["".join(each) for size in range(longest + 1) for each in itertools.product("ab\xe9", repeat=size)]


PREFIXES, KEYS = words(2), words(3)[1:]


def random_rights(chance):
    places = [(table, prefix) for table in (None, "t", "u") for prefix in PREFIXES if table or prefix]
    scopes = [Scope(*chance.choice(places), chance.randrange(16)) for _ in range(chance.randrange(6))]
    return Rights(chance.randrange(16) & chance.randrange(16), scopes=added_up(scopes))


def allowed(rights):
    """The plain model: every right, table and key that some authorization covers. None names the table v."""
    return {
        (right, table, key)
        for scope in (Scope(None, "", rights.data), *rights.scopes)
        for right in (1, 2, 4, 8)
        for table in "tuv"
        for key in ("z", *KEYS, *(prefix + "z" for prefix in PREFIXES))
        if right & scope.data and scope.table in (None, table) and key.startswith(scope.prefix)
    }


def test_random_rights_agree_with_a_plain_model():
    chance, ranges_allowed = random.Random(17), 0
    for _ in range(300):
        rights, other = random_rights(chance), random_rights(chance)
        mine, others, table = allowed(rights), allowed(other), chance.choice("tu")
        for key, ((name, counter), needed) in itertools.product(chance.sample(KEYS, 5), NEEDS.items()):
            expected = all((parse_mask(letter), table, key) in mine for letter in needed)
            assert may_touch(rights, name, table, key, counter) == expected
        for _ in range(20):
            prefix, after, before = chance.choice(PREFIXES[:4]), *sorted(chance.sample(KEYS, 2))
            if policy.may_read_data(rights, table, Range("", prefix, after, before, False, None, [], {})):
                ranges_allowed += not rights.data & R
                assert all((R, table, key) in mine for key in KEYS if key.startswith(prefix) and after < key < before)
        assert passes(policy.check_grants, Caller("A.B", rights), rights, None, {"A.C": other}) == (others <= mine)
        assert allowed(policy.limited_to(rights, other)) <= mine & others
        assert policy.limited_to(rights, rights) == rights
        if others <= mine:
            assert allowed(policy.limited_to(rights, other)) == allowed(policy.limited_to(other, rights)) == others
    assert ranges_allowed > 300
