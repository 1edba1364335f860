"""Take a field of the expected type from a model's JSON. Any other value counts as absent."""

from typing import Any

from dtprobe.models.checkpoint import MAX_NAME
from dtprobe.models.dimensions import as_size

JsonObject = dict[str, Any]


def object_at(record: object, key: str) -> JsonObject:
    return value if isinstance(value := _at(record, key), dict) else {}


def list_at(record: object, key: str) -> list[Any]:
    return value if isinstance(value := _at(record, key), list) else []


def text_at(record: object, key: str) -> str:
    """Return a string in lower case, cut to the length of a name."""
    return value.lower()[:MAX_NAME] if isinstance(value := _at(record, key), str) else ""


def size_at(record: object, key: str) -> int | None:
    return as_size(_at(record, key))


def _at(record: object, key: str) -> object:
    return record.get(key) if isinstance(record, dict) else None
