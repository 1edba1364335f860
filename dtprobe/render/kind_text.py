"""The words that a kind of check supplies, from which every form of its output is made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dtprobe.documents.findings import Findings


@dataclass(frozen=True, kw_only=True)
class KindText:
    """Only `headers` and `row` are required."""

    # The table of results. A row has one cell for each header, and one cell is the status.
    headers: Sequence[str]
    row: Callable[[Any], Sequence[str]]

    # These describe one result that is not a plain pass. `finding` says what is wrong, in a
    # sentence without its full stop. Each example of a wrong output maps labels to values.
    # `deviation` is a whole sentence that shows how far a result deviates.
    finding: Callable[[Any], str] = lambda result: result.reason or "No reason was given"
    examples: Callable[[Any], Sequence[dict[str, str]]] = lambda result: ()
    deviation: Callable[[Any], str] = lambda result: ""
    # Why a failure does not fail the run, unless that is because the baseline has it too.
    excuse: Callable[[Any], str] = lambda result: "not required"

    # Whether to care about deviations. It is printed once, if there are any.
    deviation_advice: str = (
        "A deviation is known behaviour, not a fault. It matters only if you need the same bits "
        "from other devices or libraries."
    )

    # What a baseline compares, where a reader could expect more.
    baseline_compares: str = ""

    # These describe one host's document. `conclusions` are sentences that follow the results.
    # `blame` and `caveats` are short clauses that begin and end the last line, such as "library
    # fault" and "memory was not tested". `parts` are the documents that this one
    # contains, each with its own text, for Markdown to append.
    conclusions: Callable[[Any], Sequence[str]] = lambda findings: ()
    blame: Callable[[Any], Sequence[str]] = lambda findings: ()
    caveats: Callable[[Any], Sequence[str]] = lambda findings: ()
    parts: Callable[[Any], Sequence[tuple[Findings, KindText]]] = lambda findings: ()

    # Prints one host's document on the terminal, apart from the changes and the last line. The
    # default prints each device's table and findings, and then the conclusions.
    show: Callable[[Any], None] | None = None
