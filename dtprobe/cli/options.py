"""Options that several commands share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import click

from dtprobe.core.text import quoted_path
from dtprobe.system import debug, shell
from dtprobe.system.hints import VENV_PYTHON


@dataclass
class Invocation:
    """What a command tells the entry point, as the `obj` of click's context."""

    wrote_reports: bool = False


def examples(*lines: str) -> str:
    """Return the examples that end a command's help."""
    text = "\b\nExamples:\n" + "\n".join(f"  dtprobe {line}" for line in lines)
    return text.replace(".venv/bin/python", VENV_PYTHON)


def completing(words: Callable[[], Iterable[str]]) -> Callable[[Any, Any, str], list[str]]:
    """Complete from a fixed list; completion must never touch a driver."""
    return lambda _context, _option, start: [w for w in words() if w.startswith(start.lower())]


def format_option(names: Callable[[], Iterable[str]], help: str) -> Callable[[Any], Any]:
    """`-f`, whose values complete from `names`."""
    return click.option(
        "-f",
        "--format",
        "formats",
        multiple=True,
        metavar="FORMAT",
        shell_complete=completing(names),
        help=help,
    )


def _complete_arch(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
    from dtprobe.api import arch_spec

    return arch_spec.completions(start)


def _matching_paths(word: str) -> list[str]:
    if not (paths := shell.expand_path(word)):
        raise click.BadParameter(f"no file matches {quoted_path(word)}.")
    return paths


def _expand_paths(
    _context: click.Context, _option: click.Parameter, words: Iterable[str]
) -> list[str] | None:
    # To the Python functions an empty list is a mistake, and None means "not given".
    return [path for word in words for path in _matching_paths(word)] or None


def expand_path(_context: click.Context, _option: click.Parameter, word: str | None) -> str | None:
    """The callback of an option that reads one file or folder."""
    if word is None:
        return None
    first, *others = _matching_paths(word)
    if others:
        raise click.BadParameter(
            f"{quoted_path(word)} matches {len(others) + 1} files; name one of them."
        )
    return first


def saved_option(what: str) -> Callable[[Callable[..., object]], Callable[..., object]]:
    path = click.Path(allow_dash=True, readable=False)
    text = f"{what}: a file, a folder or '-'. Repeatable."
    return click.option(
        "--from",
        "from_",
        multiple=True,
        type=path,
        callback=_expand_paths,
        help=text,
    )


def _set_debug(_context: click.Context, _option: click.Parameter, on: bool) -> None:
    debug.enabled |= on


debug_option = click.option(
    "--debug",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_set_debug,
    help="Show tracebacks and what each probe did.",
)
complete_device = completing(lambda: ("cpu", "gpu", "all"))
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
device_option = click.option(
    "-d",
    "--device",
    multiple=True,
    metavar="DEVICE",
    shell_complete=complete_device,
    help="An id, a UUID, a PCI address, 'gpu' or 'all'. Repeatable.",
)
from_option = saved_option("Read saved --json output")
arch_option = click.option(
    "--arch",
    multiple=True,
    metavar="NAME",
    shell_complete=_complete_arch,
    help="Ask about a GPU that is not here: T4, 8xH100, sm_75, gfx90a. Repeatable.",
)
expect_gpus_option = click.option(
    "--expect-gpus", type=int, metavar="N", help="Exit 1 where a host has another number of GPUs."
)
