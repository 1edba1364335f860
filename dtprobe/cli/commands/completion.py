import click

from dtprobe.cli import options


@click.command(
    "completion",
    epilog=options.examples(
        "completion bash > ~/.local/share/bash-completion/completions/dtprobe",
        "completion zsh > ~/.zfunc/_dtprobe",
        "completion fish > ~/.config/fish/completions/dtprobe.fish",
    ),
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "dtprobe", "_DTPROBE_COMPLETE").source())
