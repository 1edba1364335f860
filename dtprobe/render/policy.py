"""`dtprobe policy` as text: the type, whether the model fits, why, and what to do next."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from dtprobe.catalog import gpus
from dtprobe.core.grouping import grouped
from dtprobe.core.text import listing, plural, printable, ranges, size
from dtprobe.documents.policy import Policy
from dtprobe.policy.decision import PARTS_DIFFER, ModelFacts, ShardPolicy, format_title
from dtprobe.render import training
from dtprobe.render.terminal import Screen

# Warnings that the text already gives, so that they need not be printed again.
IN_THE_TEXT = (PARTS_DIFFER,)
_FITS = {True: "yes", False: "no", None: "unknown"}


def show_policy(policy: Policy) -> None:
    _print_paragraph(_answer(policy), bold=True)
    for label, content in _summary(policy):
        _print_paragraph(f"{label}: {content}.")
    if _types_differ(policy.devices) or (policy.devices and not policy.common):
        _show_shards(policy)
    parts = policy.model.parts if policy.model else ()
    if len({part.dtype for part in parts}) > 1:
        _show_table(("Part", "Type", "Why"), [(p.name, p.dtype, p.reason) for p in parts])
    steps, notes = list(training.steps(policy)), list(_notes(policy))
    if steps or notes:
        _print_paragraph("")
    for advice, lines in steps:
        _print_with_code(advice, lines)
    command = policy.model.f16_check if policy.model else None
    for note in notes:
        if command and note.endswith(command):
            _print_with_code(note.removesuffix(command).strip(), [command])
        else:
            _print_paragraph(f"- {note}.")


def _print_with_code(advice: str, lines: Sequence[str]) -> None:
    _print_paragraph(f"- {advice}")
    for line in lines:
        click.secho(f"    {printable(line)}", bold=True)


def _print_paragraph(content: str, *, bold: bool = False) -> None:
    """Wrap without rich, which would add a quarter to the time of a run that has no table."""
    width = max(shutil.get_terminal_size().columns, 10)
    text = textwrap.fill(printable(content), width, subsequent_indent="  ", break_on_hyphens=False)
    click.secho(text, bold=bold)


def _show_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    screen = Screen()
    screen.line()
    screen.table(headers, rows)


def _answer(policy: Policy) -> str:
    if (common := policy.common) is None:
        return "No common policy."
    answer = f"Use {common.activations}"
    parts = policy.model.parts if policy.model else ()
    if policy.training:
        answer += training.headline(policy)
    elif others := [f"{p.name} in {p.dtype}" for p in parts if p.dtype != common.activations]:
        answer += f", with {listing(others)}"
    elif common.compute != common.activations:
        is_quantised = policy.model and policy.model.quantized
        roles = "compute is" if is_quantised else "weights and compute are"
        answer += f" for activations; {roles} {common.compute}"
    if common.only_f16:
        answer += f" (unproven for this model, but {common.only_f16})"
    return answer


def _summary(policy: Policy) -> Iterator[tuple[str, str]]:
    """Yield the labelled lines under the answer."""
    model, common = policy.model, policy.common
    if model and model.fit:
        yield "Fits", f"{'tight' if model.tight else _FITS[model.fits]}. {model.fit}"
    if common:
        yield "Why", common.reason
    if model:
        yield "Model", _describe_model(model)
    if model and model.quantized and model.weight_formats:
        yield "Weights", f"{listing([format_title(f) for f in model.weight_formats], 3)}, as stored"
    if common and not _types_differ(policy.devices):
        yield "Device" if len(policy.devices) == 1 else "Devices", _describe_devices(policy.devices)


def _describe_model(model: ModelFacts) -> str:
    stored_as = None if model.quantized and model.weight_formats else model.dtype
    stored_size = "size unknown" if model.stored_bytes is None else size(model.stored_bytes)
    return ", ".join(filter(None, [model.type or "type unknown", stored_as, stored_size]))


def _types_differ(shards: Sequence[ShardPolicy]) -> bool:
    return len({(shard.compute, shard.activations) for shard in shards}) > 1


def _describe_devices(shards: Sequence[ShardPolicy]) -> str:
    if len(shards) == 1 and (shard := shards[0]).host is not None:
        return ", ".join(filter(None, [shard.id, _device_name(shard)]))
    counts = Counter((shard.name, shard.arch) for shard in shards)
    examples = {(shard.name, shard.arch): shard for shard in shards}
    titles = {kind: _device_name(shard) for kind, shard in examples.items()}
    names = [f"{n:,} x {titles[kind]}" if n > 1 else titles[kind] for kind, n in counts.items()]
    hosts = {shard.host for shard in shards} - {None}
    return listing(names) + (f", on {plural(len(hosts), 'host')}" if len(hosts) > 1 else "")


def _device_name(shard: ShardPolicy) -> str:
    row = gpus.row(shard.arch)
    name = shard.name or (row.family if row else None)
    return f"{name} ({shard.arch})" if name and shard.arch else name or shard.arch or shard.id


def _show_shards(policy: Policy) -> None:
    """Show one row for each kind of device, with one type column if each row has only one type."""
    alike = grouped(((shard.name, shard.arch, shard.reason), shard) for shard in policy.devices)
    is_fleet = _is_fleet(policy)
    rows = [
        (_members([first, *rest], is_fleet), _device_name(first), first.compute, first.activations)
        for first, *rest in alike.values()
    ]
    if policy.common:
        rows.append(("together", "", policy.common.compute, policy.common.activations))
    heading = "Shards" if len(policy.devices) > 1 else "Id"
    if all(compute == activations for *_, compute, activations in rows):
        _show_table((heading, "Device", "Type"), [row[:-1] for row in rows])
    else:
        _show_table((heading, "Device", "Compute", "Activations"), rows)


def _is_fleet(policy: Policy) -> bool:
    return len({shard.host for shard in policy.devices}) > 1


def _members(shards: Sequence[ShardPolicy], is_fleet: bool) -> str:
    hosts = {shard.host for shard in shards}
    if is_fleet and len(shards) > 1 and hosts != {None}:
        where = plural(len(hosts), "host") if len(hosts) > 1 else shards[0].host
        return f"{len(shards):,} on {where}"
    labels = [f"{s.host}/{s.id}" if is_fleet and s.host else s.id for s in shards]
    if len(labels) > 4 and "," not in (span := ranges(labels)):
        return span
    return listing(labels, 2 if len(shards) > 4 else 4)


def _notes(policy: Policy) -> Iterator[str]:
    common, model = policy.common, policy.model
    reasons = dict.fromkeys(shard.reason for shard in policy.devices)
    yield from (reason for reason in reasons if not (common and reason in common.reason))
    if common and (better := policy.without_limiting_hosts):
        fp8 = f" and {format_title(better.fp8)}" if better.fp8 and not common.fp8 else ""
        yield (
            f"Without {listing(better.hosts)}, the other {plural(better.shards_left, 'shard')} "
            f"could use {better.activations}{fp8}"
        )
    if model:
        yield from model.notes
    if policy.devices and policy.devices[0].f32_matmul.requested != "strict":
        yield _f32_matmul_note(policy)
    if met := [each.format for each in policy.requirements if each.met]:
        flavour = (common and common.fp8) or "fp8"
        names = [format_title(flavour if name == "fp8" else name) for name in met]
        subject = "every shard" if len(policy.devices) > 1 else policy.devices[0].id
        yield f"As required, {subject} has {listing(names)}"
    if common and common.activations == "f16" and _needs_fallback_note(policy):
        wider = "bf16 or f32" if all(s.compute == "bf16" for s in policy.devices) else "f32"
        yield f"If the output is NaN or empty in f16, use {wider}: add --needs-range"


def _needs_fallback_note(policy: Policy) -> bool:
    """There is no need where the user chose f16, nothing else works, or a warning says so."""
    assert policy.common
    is_warned = any(problem.code == "range-lost" for problem in policy.problems)
    return not (policy.common.forced_by or policy.common.only_f16 or is_warned)


def _f32_matmul_note(policy: Policy) -> str:
    amx = [shard for shard in policy.devices if shard.f32_matmul.effective == "bf16"]
    if not amx:
        return "f32 matmul: stays f32, since allow_bf16 needs a CPU with AMX-BF16"
    return (
        f"f32 matmul: bf16 on {_members(amx, _is_fleet(policy))}, where every dimension is at "
        f"least {amx[0].f32_matmul.min_dimension}"
    )
