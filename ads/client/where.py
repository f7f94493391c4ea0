"""Build a query's conditions, as in `where.gt("ms", 20) & ~where.exists("note")`. A mapping asks for equal fields."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from ads.client.values import plain_attributes
from ads.protocol.markup import element, escape_text

__all__ = ["Condition", "eq", "exists", "ge", "gt", "le", "lt", "ne", "prefix"]


class Condition(Struct, frozen=True):
    operator: str
    field: str | None = None
    value: Any = None
    parts: "tuple[Pattern, ...]" = ()

    as_datetime: bool = False
    """If this is true, a text value is compared as an instant. A datetime always is."""

    def __and__(self, other: "Pattern") -> "Condition":
        return self._joined("and", other)

    def __or__(self, other: "Pattern") -> "Condition":
        return self._joined("or", other)

    def __invert__(self) -> "Condition":
        return Condition("not", parts=(self,))

    def __bool__(self) -> bool:
        raise TypeError("join conditions with &, | and ~, not with and, or and not")

    def _joined(self, operator: str, other: "Pattern") -> "Condition":
        # A mapping asks for all of its fields, so they must not become separate alternatives.
        if operator == "or" and isinstance(other, Mapping) and len(other) > 1:
            other = Condition("and", parts=(other,))
        return Condition(operator, parts=(*(self.parts if self.operator == operator else (self,)), other))


Pattern = Condition | Mapping[str, Any]


class _Comparing(Struct, frozen=True):
    operator: str

    def __call__(self, field: str, value: Any, *, as_datetime: bool = False) -> Condition:
        return Condition(self.operator, field, value, as_datetime=as_datetime)


eq, ne, lt, le, gt, ge, prefix = map(_Comparing, ("eq", "ne", "lt", "le", "gt", "ge", "prefix"))


def exists(field: str) -> Condition:
    return Condition("exists", field)


def write_where(patterns: Iterable[Pattern], spell: Callable[[Any], str], *, for_documents: bool) -> str:
    def write(each: Pattern) -> str:
        if isinstance(each, Mapping):
            # A row holds no null, so None asks for the rows that lack the column, as in the protocol's `match`.
            return "".join(
                write(eq(field, value) if for_documents or value is not None else ~exists(field))
                for field, value in each.items()
            )
        if not isinstance(each, Condition):
            raise TypeError(f"a condition is a mapping or comes from `where`, not {type(each).__name__}")
        values = plain_attributes({"field": each.field})
        if each.parts or each.operator == "exists":
            return element(each.operator, values, "".join(map(write, each.parts)))
        if each.as_datetime or (for_documents and isinstance(each.value, datetime)):
            values["as"] = "datetime"
        return element(each.operator, values, escape_text(spell(each.value)))

    return element("where", {}, "".join(map(write, patterns)))
