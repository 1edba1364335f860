"""The words for the results of `verify`, which the terminal, JUnit and Markdown share."""

from collections.abc import Iterable, Sequence

from dtprobe.checks.memory import names
from dtprobe.core.operations import Rounding
from dtprobe.core.text import listing, plural, size
from dtprobe.core.verdicts import Status
from dtprobe.documents.verify import CheckResult, Example

# An example shows this many of a long chain's factors. The JSON has them all.
_SHOWN_FACTORS = 4
# For each known deviation, whom it concerns.
_CONSEQUENCES = {
    "flushes-subnormals": "Only numbers very close to zero change, which models rarely notice.",
    "rounds-twice": "A result is off by one step of the format at most, and only near a tie.",
    "truncates": "A result is off by one step of the format at most, always toward zero.",
    "saturates": "This matters if you rely on NaN or infinity to notice an overflow.",
    "overflows-early": "This matters if values can exceed the format's largest; clamp them first.",
    "differs-from-model": "The results are accurate, so dtprobe's model is probably what differs.",
}
_MEMORY_ADVICE = {
    names.MEMORY: "This memory is faulty, or it is overclocked or too hot",
    names.SHARED_MEMORY: "This GPU is faulty, or it is overclocked",
    names.COPY_HOST: "Suspect the PCIe link or riser, the host's memory, and the IOMMU. Other "
    "checks of this GPU may fail for the same reason",
    names.COPY_PEER: "Until this is mended, do not split a model across these GPUs. A common "
    "cause is the IOMMU or PCIe ACS, so try booting with iommu=pt",
}
_UNIT_NAMES = {"cpu": "CPU", "cuda": "SM"}


def row(result: CheckResult) -> tuple[str, str, str, str]:
    work = ""
    if result.bytes is not None:
        work = size(result.bytes)
    elif result.operations:
        work = f"{_about(result.operations)} operations"
    elif result.inputs:
        work = _inputs(result)
    return result.check, result.status.value, work, _route(result)


def conversions_passed(passed: Sequence[CheckResult]) -> list[str]:
    """Sum up the conversions that passed in one line, or in none if there are none."""
    conversions = [result for result in passed if not result.operations and result.bytes is None]
    if not conversions:
        return []
    line = plural(len(conversions), "conversion")
    if exhaustive := sum(result.exhaustive for result in conversions):
        line += f", {exhaustive} on every input"
    routes = [result.route for result in conversions]
    means = {"hardware": "by the device's instructions", "software": "by a portable routine"}
    if how := [f"{routes.count(route)} {means[route]}" for route in means if route in routes]:
        line += f"; {', '.join(how)}"
    return [line]


def arithmetic_passed(passed: Sequence[CheckResult]) -> list[str]:
    """Say how much arithmetic was seen to be right. That is less than "the device is healthy"."""
    arithmetic = [result for result in passed if result.operations]
    if not arithmetic:
        return []
    operations = _about(sum(result.operations or 0 for result in arithmetic))
    least_covered = min(arithmetic, key=lambda result: result.units or 0)
    formats_by_kind: dict[str, list[str]] = {}
    for result in arithmetic:
        kind, _, name = result.check.partition("-")
        note = " (bound only)" if result.reference == "bound" else ""
        formats_by_kind.setdefault(kind, []).append(name + note)
    checks = "; ".join(f"{kind} in {listing(own, 16)}" for kind, own in formats_by_kind.items())
    return [f"no fault in {operations} operations {_coverage(least_covered)}: {checks}"]


def finding(result: CheckResult) -> str:
    """Say what is wrong with a result that is not a pass."""
    if result.differences is None:
        return result.reason or ""
    if result.bytes is not None:
        return _memory_finding(result)
    if result.reference:
        return _arithmetic_finding(result)
    count = f"{result.differences:,}"
    if not result.differences_exact:
        count = f"at least {count}"
    verb = "differs" if result.differences == 1 else "differ"
    inputs = f"all {result.inputs:,}" if result.exhaustive else f"{result.inputs:,}"
    said = f"{result.behaviour or 'no known pattern'}: {count} of {inputs} inputs {verb}"
    if result.status is Status.DEVIATES:
        return f"{said}; this is known ({result.reason})"
    return f"{said}; {result.reason}" if result.reason else said


def examples(result: CheckResult) -> list[dict[str, str]]:
    if result.bytes is not None:
        return [_memory_example(result, each) for each in result.examples[:1]]
    return [_example(result, each) for each in result.examples]


def deviation(result: CheckResult) -> str:
    """Say whom a deviation concerns, how many results it changes, and show one of them."""
    behaviours = (result.behaviour or "").split("+")
    sentences = [_CONSEQUENCES[each] for each in behaviours if each in _CONSEQUENCES]
    tried = plural(result.inputs, "result") if result.reference else _inputs(result)
    counted = f"In {result.check}, {result.differences or 0:,} of {tried} differ"
    for each in examples(result)[:1]:
        counted += f": {each.get('input', 'one')} gives {each['actual']}, not {each['expected']}"
    return " ".join([*sentences, f"{counted}."])


def _inputs(result: CheckResult) -> str:
    count = "2^32" if result.inputs == 2**32 else f"{result.inputs:,}"
    return f"all {count} inputs" if result.exhaustive else f"{count} inputs"


def _about(count: int) -> str:
    for name, power in (("quadrillion", 15), ("trillion", 12), ("billion", 9), ("million", 6)):
        if count >= 10**power:
            # It is rounded down, so that it never claims more work than was done.
            tenths = count * 10 // 10**power
            return f"{tenths / 10 if tenths < 100 else tenths // 10:,} {name}"
    return f"{count:,}"


def _arithmetic_finding(result: CheckResult) -> str:
    said = _located_reason(result)
    if result.differences:
        said += f"; {result.differences:,} of {result.inputs:,} results differ"
    return f"{said}. It ran {_coverage(result)}" if result.operations else said


def _route(result: CheckResult) -> str:
    """Name what did the work, and its rule for ties or overflow where that is not the usual one."""
    parts = []
    if result.instruction:
        parts.append(_short(result.instruction))
    elif result.route == "software":
        parts.append("portable routine")
    if result.rounding is Rounding.NEAREST_AWAY:
        parts.append("ties away")
    if result.can_overflow and result.overflow == "saturate":
        parts.append("saturating")
    if result.can_overflow and result.overflow == "nan":
        parts.append("overflow is NaN")
    return ", ".join(parts)


def _short(instruction: str) -> str:
    """Leave out the parts that the names of all PTX's matrix instructions share."""
    for common in (".mma_async", ".sync.aligned", ".row.col"):
        instruction = instruction.replace(common, "")
    return instruction


def _example(result: CheckResult, example: Example) -> dict[str, str]:
    operands = {"input": _with_value(example.input, example.input_value)}
    form = _short(example.form)
    if example.a:
        a, b = _factors(example.a, example.a_values), _factors(example.b, example.b_values)
        operands = {"a": a, "b": b, "c": operands["input"]}
        form += f", lane {example.lane}{_on_unit(result, example)}"
    return {
        **operands,
        "expected": _with_value(example.expected, example.expected_value),
        "actual": _with_value(example.actual, example.actual_value),
        "by": form,
    }


def _factors(bits: Sequence[str], values: Sequence[str]) -> str:
    shown = ", ".join(map(_with_value, bits[:_SHOWN_FACTORS], values))
    more = len(bits) - _SHOWN_FACTORS
    return f"{shown}, and {more} more" if more > 0 else shown


def _with_value(bits: str, value: str | None) -> str:
    return f"{bits} ({value})" if value else bits


def memory_passed(result: CheckResult) -> str:
    """Say what a check of memory or of copies has covered."""
    amount = size(result.bytes or 0)
    if result.check == names.SHARED_MEMORY:
        return f"shared memory, {amount} of it {_coverage(result)}"
    if result.check == names.COPY_HOST:
        return f"copies of {amount} to and from the host"
    if result.check == names.COPY_PEER:
        direct = sum(form.startswith("direct writes") for form in result.forms)
        ways = "by the driver and by direct access"
        if not direct:
            ways = "by the driver, which offers no direct access"
        elif direct < len(result.peers):
            ways = f"by the driver, which offers direct access to only {direct} of them"
        return f"copies of {amount} to {plural(len(result.peers), 'other GPU')}, {ways}"
    return f"memory, {_memory_covered(result)}, written and read back {result.passes or 0:,} times"


def _memory_finding(result: CheckResult) -> str:
    wrong = result.differences or 0
    said = f"{_located_reason(result)}. Of {plural(result.inputs, 'word')} read, "
    said += "1 was wrong" if wrong == 1 else f"{wrong:,} were wrong"
    if result.check == names.MEMORY:
        said += f". The test covered {_memory_covered(result)}"
    return f"{said}. {_MEMORY_ADVICE.get(result.check, '')}".removesuffix(". ")


def gpu_in_every_bad_pair(results: Iterable[CheckResult]) -> str | None:
    """Return the one GPU that takes part in all the damaged copies, if several pairs have them.

    A result belongs to the GPU that sends. So a GPU that receives badly passes, and all the
    healthy ones fail.
    """
    pairs = [{each.device, peer} for each in results for peer in each.faulty_peers]
    common = set.intersection(*pairs) if pairs else set()
    return common.pop() if len(common) == 1 else None


def _memory_example(result: CheckResult, wrong: Example) -> dict[str, str]:
    offset = f"{wrong.offset or 0:#x}{_on_unit(result, wrong)}"
    return {"offset": offset, "expected": wrong.expected, "actual": wrong.actual}


def _memory_covered(result: CheckResult) -> str:
    tested, total = result.bytes or 0, result.bytes_total
    if not total:
        return size(tested)
    # The share is rounded down, since it is a claim.
    percent = 100 * tested // total
    return f"{size(tested)} of {size(total)} ({f'{percent}%' if percent else 'under 1%'})"


def _unit_name(result: CheckResult) -> str:
    return _UNIT_NAMES.get(result.device.partition(":")[0], "compute unit")


def _coverage(result: CheckResult) -> str:
    """Return a phrase such as "on 132 of 132 SMs"."""
    if result.units is None:
        return f"on {_unit_name(result)}s that cannot be told apart here"
    if result.units_total is None:
        return f"on {plural(result.units, _unit_name(result))}"
    return f"on {result.units} of {plural(result.units_total, _unit_name(result))}"


def _on_unit(result: CheckResult, example: Example) -> str:
    return "" if example.unit is None else f" on {_unit_name(result)} {example.unit}"


def _located_reason(result: CheckResult) -> str:
    """Put the faulty units before the reason, as in "SMs 3 and 17: ..."."""
    units, name = result.faulty_units, _unit_name(result)
    if not units:
        return str(result.reason)
    if len(units) == 1:
        return f"{name} {units[0]}: {result.reason}"
    if len(units) == result.units:
        return f"All {len(units)} {name}s: {result.reason}"
    return f"{name}s {listing([str(unit) for unit in units], 16)}: {result.reason}"
