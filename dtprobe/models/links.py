"""Follow a symbolic link to the folder where the rest of its model lies."""

import glob
import os
from collections.abc import Iterator

from dtprobe.models.folders import LocalFolder
from dtprobe.models.weight_files import CONFIG, has_standard_name, is_weight_file

# Linux gives up after as many.
_MAX_LINKS = 40


def home_of(path: str) -> str:
    """Return the name for this file that has the model's other files beside it.

    Links are followed one at a time. In the Hugging Face cache the last one leads away from the
    model again, to a folder in which files are named by their hashes.
    """
    home = path
    for each in _names_of(path):
        folder, name = os.path.split(each)
        beside = LocalFolder(folder).names()
        if name == CONFIG:
            if any(map(is_weight_file, beside)):
                return each
        elif CONFIG in beside and has_standard_name(name):
            return each
        elif is_weight_file(name) and (CONFIG in beside or "-of-" in name):
            home = each
    return home


def _names_of(path: str) -> Iterator[str]:
    """Yield the path and each link's target, and the snapshots' names for a file in the cache."""
    has_snapshot = False
    for _ in range(_MAX_LINKS):
        yield path
        has_snapshot |= "snapshots" in os.path.realpath(os.path.dirname(path)).split(os.sep)
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path))
    repository, folder = os.path.split(os.path.dirname(os.path.realpath(path)))
    # Revisions share files, so a snapshot that was named must not lead to another.
    if folder == "blobs" and not has_snapshot:
        pattern = os.path.join(glob.escape(repository), "snapshots", "**")
        for link in sorted(glob.glob(pattern, recursive=True)):
            if os.path.realpath(link) == os.path.realpath(path):
                yield link
