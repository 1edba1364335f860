"""Write the files that a program makes: `python -m tests.docs.generate`."""

import json

from dtprobe.catalog import behaviours, cpus, gpus
from dtprobe.catalog.architectures import vendor
from tests.cli.test_completion import FILES
from tests.documents.schema import schema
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


def grouped(items, key):
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def joined(words):
    return ", ".join(dict.fromkeys(words))


def gpu_table(sources):
    """One vendor's architectures share a row if they have the same levels."""
    alike = grouped(gpus.ROWS, lambda row: (vendor(row.archs), row.cells))
    rows = [
        (
            joined(arch for row in group for arch in row.archs.split()),
            joined(row.family for row in group),
            *cells.split(),
            joined(str(sources.index(s) + 1) for row in group for s in row.source.split("; ")),
        )
        for (_, cells), group in alike.items()
    ]
    return table(("Architecture", "Family", *HEADINGS, "Sources"), rows)


def gpu_notes():
    notes = [(row.archs, name, note) for row in gpus.ROWS for name, note in row.notes]
    lines = []
    for note, group in grouped(notes, lambda each: each[2]).items():
        archs = joined(arch for archs, _, _ in group for arch in archs.split())
        lines.append(f"- {joined(name for _, name, _ in group)} on {archs}: {note}.")
    return "\n".join(lines)


def cpu_table():
    rows = [
        (
            family,
            level.value,
            "; ".join(f"`{flag}` ({joined(names.split())})" for flag, names, *_ in group),
        )
        for family, rules in CPUS.items()
        for level, group in grouped(rules, lambda rule: rule[2]).items()
    ]
    return table(("Family", "Level", "Linux's flags, with the formats of each"), rows)


def deviations_table():
    rows = [
        (
            f"`{row.who}`",
            joined(f"`{check}`" for check in row.checks.split()),
            row.behaviour,
            row.citation,
        )
        for row in behaviours.KNOWN
    ]
    return table(("Instruction or library", "Checks", "Behaviour", "Source"), rows)


def hardware():
    sources = list(dict.fromkeys(s for row in gpus.ROWS for s in row.source.split("; ")))
    blocks = [
        "<!-- Made by `python -m tests.docs.generate`. Edit dtprobe/catalog/. -->",
        "# Hardware",
        "## GPUs",
        "The [levels](commands.md#list): M matrix, D dot, V vector, C convert, - none, ? unknown.",
        gpu_table(sources),
        "\n".join(f"{n}. {text}" for n, text in enumerate(sources, 1)),
        "Some sm_75 cards, such as the GTX 16xx, MX450 and T1000, have no tensor cores. They are\n"
        "recognised by name, and have f16 at V and int8 at D.",
        gpu_notes(),
        "## CPUs",
        "A format gets the best level that any of the CPU's flags gives it.",
        cpu_table(),
        "## Known deviations",
        "Only these turn a `fail` of [`verify`](verify.md) into `deviates`.",
        deviations_table(),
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
