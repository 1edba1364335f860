"""`dtprobe doctor` as text: one paragraph for each layer, and the next command."""

from dtprobe.core.problems import UNITS_NOT_REACHED
from dtprobe.core.text import listing
from dtprobe.core.verdicts import Status
from dtprobe.documents.doctor import Doctor, LayerVerdict
from dtprobe.documents.findings import Findings
from dtprobe.render import ops, trial, verify
from dtprobe.render.kind_text import KindText
from dtprobe.render.terminal import Screen, text, word

_VERDICTS = {
    Status.PASS: "sound",
    Status.DEVIATES: "sound",
    Status.FAIL: "faulty",
    Status.ERROR: "unknown",
    Status.SKIP: "not checked",
}
_PART_TEXTS = {"verify": verify.TEXT, "casts": verify.TEXT, "ops": ops.TEXT, "trial": trial.TEXT}


def show(report: Doctor) -> None:
    screen = Screen()
    for layer in report.layers:
        heading = text(f"{layer.name.capitalize()}: ", "bold")
        screen.line(heading + word(_verdict(report, layer), like=layer.status.value))
        screen.line(layer.reason, indent=2)
        for note in layer.notes:
            screen.line(note, "dim", indent=2)
        if layer.repeat and layer.repeat != report.next_command:
            screen.command(f"Details: {layer.repeat}", indent=2)
    if report.next_command:
        screen.line()
        screen.command(f"Next: {report.next_command}")
    screen.line()


def _verdict(report: Doctor, layer: LayerVerdict) -> str:
    if layer.name == "library" and layer.status is Status.DEVIATES:
        wrong = [r for r in report.results if r.layer == layer.name and r.status is Status.FAIL]
        if any(each.accepted and not each.known_bugs for each in wrong):
            return "no new fault"
        if any(each.known_bugs for each in wrong):
            return "sound, apart from known bugs"
    is_unsafe = layer.name == "dtype" and layer.status is Status.FAIL
    return "not safe for this model" if is_unsafe else _VERDICTS[layer.status]


def _conclusions(report: Doctor) -> list[str]:
    layers = (
        " ".join([f"{each.name.capitalize()}: {_verdict(report, each)}.", each.reason, *each.notes])
        for each in report.layers
    )
    return [*layers, f"Next: {report.next_command}"]


def _blame(report: Doctor) -> list[str]:
    faulty = [each.name for each in report.layers if each.status is Status.FAIL]
    clauses = [f"{listing(faulty)} fault"] if faulty else []
    if any(each.known_bugs and report.fails(each) for each in report.results):
        clauses.append("known bugs (--strict)")
    return clauses


def _caveats(report: Doctor) -> list[str]:
    """Name what the user would expect to have been checked, and was not."""
    skipped = [each.name for each in report.layers if each.status is Status.SKIP]
    expected = [name for name in skipped if name != "dtype" or report.model]
    caveats = [f"{listing(expected)} not checked"] if expected else []
    if any(each.code == UNITS_NOT_REACHED for each in report.problems):
        caveats.append("some units were not reached")
    return caveats


def _parts(report: Doctor) -> list[tuple[Findings, KindText]]:
    return [(part, _PART_TEXTS[key]) for key, part in report.parts().items()]


TEXT = KindText(
    headers=("Check", "Layer", "Status"),
    row=lambda each: (each.name, each.layer, each.status.value),
    finding=lambda each: each.reason or each.behaviour or "its results are wrong",
    excuse=lambda each: "known bugs" if each.known_bugs else "not required",
    # Each layer's paragraph has said whether its deviations matter.
    deviation_advice="",
    conclusions=_conclusions,
    blame=_blame,
    caveats=_caveats,
    parts=_parts,
    show=show,
)
