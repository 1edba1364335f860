from typing import Any

import click

from dtprobe.cli import options, running
from dtprobe.core.problems import Exit


@click.command(
    "trial",
    epilog=options.examples(
        "trial google/flan-t5-base --python .venv/bin/python",
        'trial ./checkpoint --dtype f16 --prompt "A typical request"',
    ),
)
@click.argument("model", type=click.Path(), required=False, callback=options.expand_path)
@options.device_option
@running.python_option
@click.option(
    "--dtype",
    multiple=True,
    metavar="TYPE",
    shell_complete=options.completing(lambda: ("f16", "bf16", "f32")),
    help="Try only this type, and exit 1 if it fails. Repeatable. Default: try f16 and bf16, "
    "and exit 1 if the policy's type fails.",
)
@click.option(
    "--prompt",
    multiple=True,
    metavar="TEXT",
    help="Use this in place of the built-in inputs: a text, or the path of an image or a WAV "
    "file for a model that takes those. Repeatable.",
)
@click.option("--trust-remote-code", is_flag=True, help="Run the Python that comes with the model.")
@running.timeout_option("3600")
@running.report_options
def command(**asked: Any) -> Exit:
    """Run a model in f16 and bf16, and say which it survives.

    MODEL is a transformers model on this machine: a folder, a file in it, or a name in the
    Hugging Face cache. Nothing is downloaded.
    """
    from dtprobe.api.trial import try_model
    from dtprobe.render.trial import TEXT

    return running.run(try_model, TEXT, asked)
