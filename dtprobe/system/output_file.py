"""Write a file whole or not at all, wherever its path leads: a link, a pipe or an open file."""

import contextlib
import errno
import os
import stat
from pathlib import Path


def identity(file: str | int) -> object:
    """Return a value that is equal for two names of one file, whether or not it exists yet."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(file)
        # Windows gives no such number to a pipe or a console.
        if status.st_ino:
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(file)) if isinstance(file, str) else file


class OutputFile:
    """Every method may raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._real_path = os.path.realpath(path)
        self._own_stream = next((fd for fd in (1, 2) if identity(fd) == identity(path)), None)
        self._permissions: int | None = None
        self._in_place = False
        try:
            status = os.stat(path)
        except OSError:
            self.is_stream = False
            return
        # A pipe, a terminal or dtprobe's own output can only be added to, and never read.
        is_special = not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode)
        self.is_stream = is_special or self._own_stream is not None
        self._permissions = stat.S_IMODE(status.st_mode)
        # Renaming would not reach a file's other hard links, or a process that holds it open.
        is_descriptor = os.path.abspath(path).startswith(("/dev/fd/", "/proc/"))
        self._in_place = status.st_nlink > 1 or is_descriptor

    def read_start(self, size: int) -> bytes:
        """Return the first bytes of what would be replaced. An absent file has none."""
        if self.is_stream:
            return b""
        try:
            with open(self.path, "rb") as file:
                return file.read(size)
        except FileNotFoundError:
            return b""

    def check_writable(self) -> None:
        """Find out now whether the file can be written, without changing or creating it."""
        if self.is_stream:
            return  # opening a named pipe would end its reader's input
        if self.path.endswith(("/", os.sep)):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        try:
            os.close(os.open(self.path, os.O_WRONLY))
        except FileNotFoundError:
            temporary = self._temporary_path()
            temporary.touch()
            temporary.unlink()

    def remove(self) -> None:
        """Remove the file, or empty it where it cannot be removed."""
        if self.is_stream:
            return
        if not self._in_place:
            try:
                Path(self._real_path).unlink(missing_ok=True)
                return
            except OSError:
                self._in_place = True
        os.truncate(self.path, 0)

    def replace(self, data: bytes) -> None:
        """Replace the content, so that a reader sees either the old or the new."""
        if not (self.is_stream or self._in_place):
            try:
                self._replace_by_renaming(data)
                return
            except OSError as cause:
                # The folder is not ours to change, or the file is mounted into a container.
                if cause.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
                    raise
                self._in_place = True
        if not self.is_stream:
            os.truncate(self.path, 0)
        self.append(data)

    def append(self, data: bytes) -> None:
        """Add to the file. If the disk fills up, take back the part that was written."""
        with open(self._own_stream or self.path, "ab", 0, closefd=not self._own_stream) as file:
            size_before = os.fstat(file.fileno()).st_size
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                with contextlib.suppress(OSError):
                    file.truncate(size_before)
                raise

    def _replace_by_renaming(self, data: bytes) -> None:
        temporary = self._temporary_path()
        try:
            temporary.write_bytes(data)
            if self._permissions is not None:
                temporary.chmod(self._permissions)
            temporary.replace(self._real_path)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()

    def _temporary_path(self) -> Path:
        # `--from` reads no hidden file, and node-exporter reads only `.prom`.
        return Path(self._real_path).with_name(f".dtprobe-{os.urandom(6).hex()}.tmp")
