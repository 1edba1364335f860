"""The entry point: finds the command, and turns every way of ending into an exit code."""

import contextlib
import importlib
import os
import pkgutil
import re
from collections.abc import Sequence

import click

from dtprobe import __version__
from dtprobe.cli import commands
from dtprobe.cli.options import Invocation, debug_option, examples
from dtprobe.cli.output import complain, print_json, print_problems
from dtprobe.core.problems import Exit, InputError, error
from dtprobe.documents.base import Unexpected, now
from dtprobe.system import debug

# How `--help` groups the commands. One that is not named here is listed last.
_TASKS = {
    "Choose a dtype": ("list", "policy", "trial"),
    "Find out why numbers are wrong": ("audit", "doctor", "ops"),
    "Accept and watch machines": ("verify", "matmul", "show"),
}


def command_names() -> list[str]:
    """The command `square-roots` would be in the file `square_roots.py`."""
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]


def load_command(name: str) -> click.Command | None:
    if name not in command_names():
        return None
    module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
    command: click.Command = module.command
    return command


class _Commands(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return command_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = {name for names in _TASKS.values() for name in names}
        others = [name for name in command_names() if name not in grouped]
        width = max(map(len, command_names()))
        for task, names in {**_TASKS, "Other commands": others}.items():
            loaded = filter(None, map(load_command, names))
            if rows := [(f"{each.name:{width}}", each.get_short_help_str(200)) for each in loaded]:
                with formatter.section(task):
                    formatter.write_dl(rows)


@click.group(
    "dtprobe",
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples("audit train.py", "list", "policy --json", "verify --junit report.xml"),
)
@click.version_option(__version__, "--version", message="dtprobe %(version)s")
@debug_option
@click.pass_context
def dtprobe(context: click.Context) -> None:
    """Find every GPU and CPU, choose a precision, and prove their arithmetic bit for bit."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main(arguments: Sequence[str]) -> int:
    debug.enabled = False
    # Some runners and `docker exec` give a size of 0, at which rich prints nothing.
    for name in ("COLUMNS", "LINES"):
        if not re.fullmatch("[1-9][0-9]{0,4}", os.environ.get(name, "1")):
            del os.environ[name]
    try:
        return _run_command(arguments)
    except InputError as cause:
        return _refuse(str(cause), cause.hint)
    except click.ClickException as cause:
        context = getattr(cause, "ctx", None)
        hint = f"See `{context.command_path} -h`." if context else None
        return _refuse(" ".join(cause.format_message().split()), hint)
    except (click.Abort, KeyboardInterrupt):
        return Exit.INTERRUPTED
    except SystemExit as ending:
        # click and rich exit with 1 on a closed pipe, which here would mean a failed check.
        return Exit.PIPE_CLOSED if ending.code else Exit.OK
    except Exception as cause:
        return _report_unexpected(cause, as_json="--json" in arguments)


def _run_command(arguments: Sequence[str]) -> int:
    invocation = Invocation()
    try:
        code = dtprobe.main(arguments, "dtprobe", standalone_mode=False, obj=invocation)
    except (Exception, KeyboardInterrupt):
        if not invocation.wrote_reports:
            from dtprobe.cli.report_files import withdraw_reports

            withdraw_reports(arguments, next(filter(None, map(load_command, arguments)), None))
        raise
    return int(code or Exit.OK)


def _refuse(message: str, hint: str | None) -> Exit:
    # The exit code must say "bad usage" even if stderr is full or closed.
    with contextlib.suppress(OSError):
        complain("error", message, hint)
    return Exit.USAGE


def _report_unexpected(cause: Exception, *, as_json: bool) -> Exit:
    hint = "--debug shows where it happened."
    problem = error("unexpected", f"{type(cause).__name__}: {cause}", hint)
    # The cause may be that one of the two streams cannot be written.
    with contextlib.suppress(OSError):
        debug.trace_exception()
        print_problems([problem])
    with contextlib.suppress(OSError):
        if as_json:
            print_json(Unexpected(created=now(), problems=(problem,)))
    return Exit.UNKNOWN
