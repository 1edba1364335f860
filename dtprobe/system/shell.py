"""Suit the user's shell: quote commands for it, and expand the wildcards that it does not."""

import os
import re
import shlex
import sys
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    """Join the words of a command, with the quotes that this system's shell needs."""
    if sys.platform == "win32":
        return " ".join(map(_quote_for_windows, words))
    return shlex.join(words)


def expand_path(word: str) -> list[str]:
    """Expand `~`, `*` and `?` on Windows, whose shells leave that to each program.

    A word with no wildcard is returned even if there is no such file. A pattern may give nothing.
    """
    if sys.platform != "win32":
        return [word]
    import glob

    path = os.path.expanduser(word)
    # A question mark is no wildcard in the prefix of a long path, or in an address such as hf://.
    if "://" in path or not re.search(r"[*?]", path.removeprefix("\\\\?\\")):
        return [path]
    # Brackets are not wildcards on Windows.
    return sorted(glob.glob(path.replace("[", "[[]")))


def _quote_for_windows(word: str) -> str:
    """Use double quotes, which cmd, PowerShell and Git Bash all understand."""
    if re.fullmatch(r"[\w+=:./-]+", word):
        return word
    # Inside double quotes PowerShell still expands $name, and cmd still expands %name%. Of the
    # two shells, only cmd sets PROMPT.
    in_cmd = "PROMPT" in os.environ
    if not in_cmd and re.search('[$`"]', word):
        return "'" + word.replace("'", "''") + "'"
    # For cmd, each percent sign stands outside the quotes, so that %name% names no variable.
    return "%".join(map(_double_quote, word.split("%") if in_cmd else [word]))


def _double_quote(text: str) -> str:
    """Backslashes are doubled before a quote, by Microsoft's "Parsing C command-line arguments"."""
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""')
    return f'"{escaped}"'
