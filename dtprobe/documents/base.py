"""What every document has."""

import json
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from dtprobe.core.problems import Exit, Problem, exit_code
from dtprobe.core.secrets import redact_json

SCHEMA_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Document:
    """Its fields are the JSON's keys. A field that is added after a release needs a default."""

    # Each type of document gives its own.
    kind: str = ""
    schema_version: Literal[1] = 1
    # RFC 3339, in UTC. None in what 0.1.0 saved.
    created: str | None = None
    problems: tuple[Problem, ...]

    @property
    def exit_code(self) -> Exit:
        """What the command exits with."""
        return exit_code(self.problems)

    def to_json(self, indent: int | None = None) -> str:
        text = json.dumps(self, default=vars, indent=indent, allow_nan=False, check_circular=False)
        return redact_json(text)

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document, as a new dict that the caller may change."""
        plain: dict[str, Any] = json.loads(self.to_json())
        return plain


@dataclass(frozen=True, kw_only=True)
class Unexpected(Document):
    """What any command prints after an error that dtprobe did not expect."""

    kind: Literal["failure"] = "failure"


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def parse_time(created: str | None) -> datetime | None:
    """Return None unless the text is a time in RFC 3339, with its zone."""
    try:
        moment = msgspec.convert(created, datetime)
    except (msgspec.ValidationError, UnicodeError):
        return None
    return moment if moment.tzinfo else None
