"""The conditions of a query: `where.gt("ms", 20) & ~where.exists("note")`. A mapping asks for equal fields."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from ads.render.markup import element, escape_text

__all__ = ["Condition", "eq", "exists", "ge", "gt", "le", "lt", "ne", "prefix"]


class Condition(Struct, frozen=True):
    operator: str
    field: str | None = None
    value: Any = None
    parts: "tuple[Condition, ...]" = ()

    def __and__(self, other: "Condition") -> "Condition":
        return self._joined("and", other)

    def __or__(self, other: "Condition") -> "Condition":
        return self._joined("or", other)

    def __invert__(self) -> "Condition":
        return Condition("not", parts=(self,))

    def __bool__(self) -> bool:
        raise TypeError("join conditions with &, | and ~, not with and, or and not")

    def _joined(self, operator: str, other: "Condition") -> "Condition":
        return Condition(operator, parts=(*(self.parts if self.operator == operator else (self,)), other))


Pattern = Condition | Mapping[str, Any]


def _comparing(operator: str) -> Callable[[str, Any], Condition]:
    return lambda field, value: Condition(operator, field, value)


eq, ne, lt, le, gt, ge, prefix = map(_comparing, ("eq", "ne", "lt", "le", "gt", "ge", "prefix"))


def exists(field: str) -> Condition:
    return Condition("exists", field)


def write_where(patterns: Iterable[Pattern], spell: Callable[[Any], str]) -> str:
    def write(each: Pattern) -> str:
        if isinstance(each, Mapping):
            return "".join(write(eq(*field)) for field in each.items())
        if not isinstance(each, Condition):
            raise TypeError(f"a condition is a mapping or comes from `where`, not {type(each).__name__}")
        if each.parts or each.operator == "exists":
            return element(each.operator, {"field": each.field}, "".join(map(write, each.parts)))
        return element(each.operator, {"field": each.field}, escape_text(spell(each.value)))

    return element("where", {}, "".join(map(write, patterns)))
