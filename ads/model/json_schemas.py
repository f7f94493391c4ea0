"""Checks documents against a JSON Schema."""

from functools import lru_cache
from typing import TYPE_CHECKING

from ads.model.errors import Error, Failure
from ads.model.json_values import decode

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MESSAGE_CHARACTERS = 300


@lru_cache(1000)
def _compiled(schema: str) -> "Validator":
    import jsonschema_rs  # Most starts never need the library.

    # Masked, because a caller who may patch a document need not be one who may read it.
    return jsonschema_rs.validator_for(decode(schema), offline=True, mask="the value")


def _described(error: "ValidationError") -> str:
    place = ".".join(map(str, error.instance_path))
    return f"{f'at {place}, ' if place else ''}{error.message}"[:MESSAGE_CHARACTERS]


def fault_in(schema: str) -> str | None:
    from jsonschema_rs import ValidationError

    try:
        _compiled(schema)
    except ValidationError as error:
        return _described(error)
    except ValueError as error:
        return str(error)[:MESSAGE_CHARACTERS]
    return None


def violation(schema: str, text: str) -> Failure | None:
    validator, document = _compiled(schema), decode(text)
    if validator.is_valid(document):
        return None
    cause = _described(next(validator.iter_errors(document)))
    return Failure(Error.SchemaViolation, f"the document breaks the JSON Schema: {cause}")
