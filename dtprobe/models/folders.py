"""A model's folder, on disk or on the Hub, as the readers see it."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeVar

import msgspec

from dtprobe.system import jsonfiles
from dtprobe.system.jsonfiles import ContentError

Found = TypeVar("Found")

MAX_FILES = 10_000
LFS_POINTER = b"version https://git-lfs"


class NotDownloadedError(ContentError):
    def __init__(self) -> None:
        super().__init__("it is a Git LFS pointer, not the model", "Run `git lfs pull`.")


class Folder(Protocol):
    def path(self, name: str) -> str:
        """Return what to call a file in a message."""

    def names(self) -> Collection[str]:
        """Return the names of its files. There are none if the folder does not exist."""

    def subfolders(self) -> Collection[str]: ...

    def child(self, name: str) -> Folder: ...

    def json(self, name: str, limit: int) -> bytes:
        """Return a whole JSON file, as UTF-8."""

    def read(self, name: str, start: int, count: int) -> tuple[bytes, int]:
        """Return up to `count` bytes, and the size of the whole file."""

    def size(self, name: str) -> int: ...

    def each(self, read: Callable[[str], Found], names: Sequence[str]) -> list[Found]:
        """Call `read` on each name, several at a time where that is faster."""


class LocalFolder(msgspec.Struct, frozen=True):
    root: str

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def names(self) -> Collection[str]:
        return self._entries(os.DirEntry.is_file)

    def subfolders(self) -> Collection[str]:
        return self._entries(os.DirEntry.is_dir)

    def _entries(self, wanted: Callable[[os.DirEntry[str]], bool]) -> set[str]:
        try:
            with os.scandir(self.root or ".") as entries:
                return {entry.name for entry in entries if wanted(entry)}
        except OSError:
            return set()

    def child(self, name: str) -> Folder:
        return LocalFolder(self.path(name))

    def json(self, name: str, limit: int) -> bytes:
        return jsonfiles.read(self.path(name), limit)

    def read(self, name: str, start: int, count: int) -> tuple[bytes, int]:
        # Opening a pipe would wait for its writer.
        if not stat.S_ISREG((status := os.stat(self.path(name))).st_mode):
            raise ContentError("it is not a regular file")
        with open(self.path(name), "rb") as file:
            file.seek(start)
            return file.read(count), status.st_size

    def size(self, name: str) -> int:
        return os.path.getsize(self.path(name))

    def each(self, read: Callable[[str], Found], names: Sequence[str]) -> list[Found]:
        return [read(name) for name in names]


def split_names(name: str, present: Collection[str]) -> list[str]:
    """Return all the files of the set that a name like `m-00002-of-00004.gguf` belongs to."""
    match = re.fullmatch(r"(.*-)([0-9]{1,6})(-of-([0-9]{1,6})\..*)", name)
    if not match or int(match[2]) > int(match[4]):
        return [name]
    if int(match[4]) > MAX_FILES:
        raise ContentError(f"it is one of more files than the limit of {MAX_FILES:,}")
    digits = len(match[2]) if match[2].startswith("0") else 0
    names = [f"{match[1]}{at:0{digits}}{match[3]}" for at in range(int(match[4]) + 1)]
    # Most sets count from 1. gpt-oss's counts from 0, and has one file more than it says.
    return names if names[0] == name or names[0] in present else names[1:]
