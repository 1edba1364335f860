"""Read back the `--json` document of any kind of check."""

from dataclasses import dataclass, make_dataclass, replace
from functools import cache
from typing import Any, Generic, Literal, cast

from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import error
from dtprobe.documents import saved_files
from dtprobe.documents.findings import AnyFindings, Findings
from dtprobe.documents.snapshot import SavedSnapshot, Snapshot
from dtprobe.system.jsonfiles import ContentError, CutOffError, naming

CUT_OFF = "report-cut-off"


@dataclass(frozen=True)
class SavedReport(Generic[AnyFindings]):
    """A report, with its machine in place of its snapshot.

    A snapshot holds each device's levels, and deriving those for a whole fleet would be slow.
    """

    findings: AnyFindings
    machine: Machine | None
    path: str

    @property
    def host(self) -> str | None:
        return self.machine.host if self.machine else None

    @property
    def label(self) -> str:
        return self.host or self.path

    @property
    def is_cut_off(self) -> bool:
        """Whether it only stands for a report that is empty or cut off, and has no results."""
        findings = self.findings
        return not findings.results and any(each.code == CUT_OFF for each in findings.problems)

    def device(self, device_id: str) -> Device | None:
        devices = self.machine.devices if self.machine else ()
        return next((each for each in devices if each.id == device_id), None)

    def with_snapshot(self) -> AnyFindings:
        return replace(self.findings, snapshot=Snapshot.of(self.machine) if self.machine else None)


def read(
    path: str, document: type[AnyFindings], *, keep_cut_off: bool = False
) -> list[SavedReport[AnyFindings]]:
    """Return the reports in one file, which must all be of this type.

    With `keep_cut_off`, one that is empty or cut off is not refused, and has only that error.
    """
    shape, name = _saved_type(cast(type, document)), "standard input" if path == "-" else path
    with naming(path, f"Save one with `dtprobe {document.COMMAND} --json`."):
        documents = saved_files.documents(path, shape, document.kind, keep_cut_off=keep_cut_off)
        if any(getattr(each, "groups", None) for each in documents):
            hint = "Give the reports that it was made from."
            raise ContentError("it sums up several hosts", hint)

    def report(saved: Any) -> SavedReport[AnyFindings]:
        if isinstance(saved, CutOffError):
            hint = f"Run `dtprobe {document.COMMAND} --json` on that host again."
            problem = error(CUT_OFF, f"{name}: {saved}", hint)
            return SavedReport(document(results=(), problems=(problem,)), None, name)
        findings = document(**vars(saved) | {"snapshot": None, "hosts": ()})
        return SavedReport(findings, saved.snapshot and saved.snapshot.machine(), name)

    return [report(each) for each in documents]


@cache
def _saved_type(document: type[Findings]) -> type:
    """Return a type with the document's fields, in which `kind` and the version are required."""

    def require_kind(saved: Findings) -> None:
        if None in (saved.kind, saved.schema_version):
            raise ValueError("it has no 'kind' or no 'schema_version'")

    fields: list[tuple[str, Any, None]] = [
        ("kind", Literal[document.kind], None),
        ("schema_version", Literal[1], None),
        ("snapshot", SavedSnapshot | None, None),
    ]
    return make_dataclass(
        document.__name__,
        fields,
        bases=(document,),
        frozen=True,
        kw_only=True,
        namespace={"__post_init__": require_kind},
    )
