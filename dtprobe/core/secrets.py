"""Keep passwords and tokens out of everything that dtprobe prints or saves.

dtprobe repeats what libraries and programs say, and their messages may quote a URL or a token.
"""

import os
import re
from functools import cache

HIDDEN = "***"

_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|(?:api|access|secret|private)[-_]?key)"
# For each kind of secret: a marker that is quick to look for, and the pattern whose match is
# hidden. What the pattern's first group matches is kept.
_PATTERNS = (
    # A password may hold `/` or `@` unescaped, so it reaches to the last `@` of the word.
    ("://", r"(://)[^\s/:]*:(?![0-9]+/)\S{0,999}(?=@)"),
    # A token may stand alone in place of the user's name. hf://name@revision has none.
    ("://", r"((?<!hf)://)[^\s/]+(?=@)"),
    ("://", rf"(?i)([?&][\w-]*(?:{_SECRET_WORD}|key|sig|signature|credential)=)[^\s&'\"]+"),
    ("Bearer ", r"(Bearer )[^\s'\"]{8,}"),
    ("hf_", r"(\bhf_)[A-Za-z0-9]{30,}"),
    (" --", rf"(?i)( --(?:[\w-]*[-_])?{_SECRET_WORD}[= ])(?:'[^']*'|\"[^\"]*\"|[^\s-]\S*)"),
)
_JSON_STRING = r'"((?:[^"\\]|\\.)*)"'


def redact(text: str) -> str:
    """Return the text with `***` in place of each secret."""
    for secret in _in_environment():
        text = text.replace(secret, HIDDEN)
    for marker, pattern in _PATTERNS:
        if marker in text:
            text = re.sub(pattern, rf"\1{HIDDEN}", text)
    return text


def redact_json(document: str) -> str:
    """Redact each string of a JSON text on its own, so that the text stays valid JSON."""
    if redact(document) == document:
        return document
    import json

    return re.sub(_JSON_STRING, lambda match: json.dumps(redact(json.loads(match[0]))), document)


@cache
def _in_environment() -> list[str]:
    """Return the values of variables such as HF_TOKEN and the passwords in URLs, longest first.

    A message may escape a quote or a control character, so a value is cut into pieces at these.
    Short values and plain words are left out: hiding `postgres` would also change a host's name.
    """
    is_secret = re.compile(f"{_SECRET_WORD}$", re.IGNORECASE).search
    values = [value for name, value in os.environ.items() if is_secret(name)]
    for value in os.environ.values():
        if password := re.search("://[^/:]*:(.*)@", value):
            values += [password[1], *re.split("[/?#@]", password[1])]
    pieces = [piece for value in values for piece in re.split(r"[^!-~]|[\\'\"]", value)]
    distinctive = [p for p in pieces if len(p) >= (16 if p.isalpha() or p.isdigit() else 8)]
    return sorted(distinctive, key=len, reverse=True)
