"""The text needs only a table. `render/kind_text.py` lists what else it may supply."""

from dtprobe.render.kind_text import KindText

TEXT = KindText(
    headers=("Tie", "Status", "Rounded"),
    row=lambda each: (each.check, each.status.value, str(each.rounded)),
)
