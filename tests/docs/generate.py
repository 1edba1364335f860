"""Write the files that a program makes: `python -m tests.docs.generate`."""

import json

from dtprobe.catalog import behaviours, cpus, gpus
from dtprobe.documents.schema import schema
from tests.cli.test_completion import FILES
from tests.support import ROOT, dtprobe

HEADINGS = ("f64", "f32", "tf32", "f16", "bf16", "OCP fp8", "FNUZ fp8", "fp6, fp4", "int8")
CPUS = {
    "x86": cpus.X86,
    "AArch64": cpus.ARM,
    "32-bit Arm": cpus.ARM32,
    "POWER": cpus.POWER,
    "RISC-V": cpus.RISCV,
}


def table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def hardware():
    sources = list(dict.fromkeys(row.source for row in gpus.ROWS))
    levels = [
        (row.archs.replace(" ", ", "), row.family, *row.cells.split(),
         str(sources.index(row.source) + 1))
        for row in gpus.ROWS
    ]  # fmt: skip
    notes = [(row.archs.replace(" ", ", "), *note) for row in gpus.ROWS for note in row.notes]
    features = [
        (family, extension, f"`{flag}`", names.replace(" ", ", "), level.value)
        for family, rules in CPUS.items()
        for flag, names, level, extension in rules
    ]
    known = [
        (
            f"`{row.who}`",
            ", ".join(f"`{c}`" for c in row.checks.split()),
            row.behaviour,
            row.citation,
        )
        for row in behaviours.KNOWN
    ]
    blocks = [
        "<!-- Made by `python -m tests.docs.generate`. Edit dtprobe/catalog/. -->",
        "# Hardware",
        "## GPUs",
        "The [levels](commands.md#list): M matrix, D dot, V vector, C convert, - none, ? unknown.",
        table(("Architecture", "Family", *HEADINGS, "Source"), levels),
        "\n".join(f"{n}. {text}" for n, text in enumerate(sources, 1)),
        "The sm_75 cards without tensor cores (GTX 16xx, MX450, T1000 and their kin) are told by\n"
        "name, and have f16 at V and int8 at D.",
        table(("Architecture", "Format", "Note"), notes),
        "## CPUs",
        "For each format, the first row whose flag the CPU has gives the level.",
        table(("Family", "Extension", "Flag", "Formats", "Level"), features),
        "## Known deviations",
        "Only these turn a `fail` of [`verify`](verify.md) into `deviates`.",
        table(("Instruction or library", "Checks", "Behaviour", "Source"), known),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    made = {
        "docs/hardware.md": hardware(),
        "dtprobe/schemas/documents.schema.json": json.dumps(schema(), indent=1) + "\n",
        **{
            f"completions/{name}": dtprobe("completion", shell).out for shell, name in FILES.items()
        },
    }
    for name, text in made.items():
        (ROOT / name).write_text(text, encoding="utf-8")
