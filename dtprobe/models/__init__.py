"""Read models as people have them: headers only, never tensors, pickles or a model's code."""

import os

from msgspec.structs import replace

from dtprobe.catalog import overflows
from dtprobe.models import reader, weight_files
from dtprobe.models.checkpoint import Checkpoint
from dtprobe.models.file_formats import ending_by_content
from dtprobe.models.folders import LocalFolder
from dtprobe.models.hub_cache import HUB_PREFIX, locate

__all__ = ["Checkpoint", "locate", "read"]


def read(name: str) -> Checkpoint:
    """Read a path, or a name in the Hugging Face cache. Only `hf://org/name` uses the network."""
    model = _read(name)
    sizes = model.dimensions.hidden, model.dimensions.vocabulary
    full_name = os.path.abspath(name) if os.path.exists(name) else name
    report = overflows.find_checkpoint(model.type or "", full_name, sizes)
    return replace(model, family=report) if report else model


def _read(name: str) -> Checkpoint:
    if name.startswith(HUB_PREFIX):
        from dtprobe.models import hub

        with hub.open_folder(name) as (remote, file):
            return reader.read_file(remote, file) if file else reader.read_folder(remote)
    path = locate(name)
    if os.path.isdir(path):
        if not (link := _lone_link(LocalFolder(path))):
            return reader.read_folder(LocalFolder(path))
        path = link
    from dtprobe.models import links

    parent, file = os.path.split(links.home_of(path))
    folder = LocalFolder(parent)
    return reader.read_file(folder, file, ending=ending_by_content(folder, file))


def _lone_link(folder: LocalFolder) -> str | None:
    """Return the link that is a folder's only model, if its other files are where it points."""
    if reader.description_in(names := folder.names()):
        return None
    if not any(os.path.islink(folder.path(name)) for name in names):
        return None
    files = weight_files.candidates(folder, names)
    return folder.path(files[0]) if len(files) == 1 else None
