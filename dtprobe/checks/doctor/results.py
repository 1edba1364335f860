"""Copy the results of every part into one list, each with the layer that it speaks of."""

from __future__ import annotations

from dtprobe.core.verdicts import Status
from dtprobe.documents.doctor import Doctor, DoctorResult, LayerName
from dtprobe.documents.findings import Result
from dtprobe.documents.ops import OperationResult
from dtprobe.documents.trial import TrialResult
from dtprobe.documents.verify import GPU_HEALTH

_LAYERS: dict[str, LayerName] = {
    "verify": "hardware",
    "casts": "library",
    "ops": "library",
    "trial": "dtype",
}


def gather_results(report: Doctor) -> tuple[DoctorResult, ...]:
    return tuple(
        DoctorResult(
            device=each.device,
            part=key,
            check=each.name,
            layer="library" if _met_wrong_kernel(each) else _LAYERS[key],
            status=each.status,
            required=each.status is not Status.FAIL or part.fails(each),
            known_bugs=each.known_bugs if isinstance(each, OperationResult) else (),
            unfinished=isinstance(each, OperationResult) and each.unfinished_cases > 0,
            compared=dict(zip(each.COMPARED, each.compared_values(), strict=True)),
            via=each.via,
            behaviour=each.behaviour,
            reason=each.reason,
            seconds=each.seconds,
            repeat=each.repeat,
        )
        for key, part in report.parts().items()
        for each in part.results
        # `verify` has this result too, and it says nothing against the library.
        if (key, each.name) != ("casts", GPU_HEALTH)
    )


def _met_wrong_kernel(result: Result) -> bool:
    """A trial that fails on a wrong kernel says nothing against the dtype."""
    return isinstance(result, TrialResult) and result.cause == "wrong-kernel"
