"""`dtprobe blaslt` as text."""

from dtprobe.core.text import listing
from dtprobe.documents.blaslt import Blaslt
from dtprobe.render.terminal import Screen

_FLAVOURS = {True: " (OCP fp8)", False: " (FNUZ fp8, not OCP)", None: ""}


def show_names(names: Blaslt) -> None:
    screen = Screen()
    archs = listing(names.archs)
    screen.line(f"{names.library} on {archs}, {names.dtype}{_FLAVOURS[names.ocp]}", "bold")
    rows = [
        ("Data type", names.data_type, str(names.data_type_value)),
        ("Compute type", names.compute_type, str(names.compute_type_value)),
        ("Epilogue", names.epilogue, str(names.epilogue_value)),
    ]
    if names.arguments:
        rows.append(("Arguments", "clamp from {:g} to {:g}".format(*names.arguments), ""))
    screen.table(("", "", ""), rows, indent=2)
