"""Where ROCm's libraries are: in a Python environment, under /opt, or on the loader's path."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Sequence

from dtprobe.core.problems import RunError
from dtprobe.system import debug, libraries

HIP, COMGR, SMI = "amdhip64", "amd_comgr", "amd_smi"
# For the loader, which must be asked by full name. Without ROCm's development packages only the
# versioned names exist.
_VERSIONS = {HIP: range(8, 4, -1), COMGR: range(4, 1, -1), SMI: range(28, 22, -1)}
_NAMES = {HIP: "HIP runtime", COMGR: "code object manager", SMI: "management library"}
_FIX = (
    "Install ROCm, or say where it is: set ROCM_PATH, or pass --python with the interpreter of an "
    "environment that has ROCm or PyTorch for ROCm."
)


def folders(root: str = "/", packages: Sequence[str] = ()) -> list[str]:
    """The folders that may hold its libraries, best first.

    `packages` are the package folders of an environment that the user named.
    """
    named = [os.environ.get(name) for name in ("ROCM_HOME", "ROCM_PATH", "HIP_PATH")]
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    theirs = [folder for prefix in active if prefix for folder in _site_packages(prefix)]
    roots = [
        *_in_packages(packages),
        *named,
        *_in_packages(sys.path),
        *(os.path.join(root, "opt", name) for name in ("rocm", "rocm/core")),
        *_newest_first(os.path.join(root, "opt/rocm"), r"core-[\d.]+"),
        *_newest_first(os.path.join(root, "opt"), r"rocm-[\d.]+"),
        *_in_packages(theirs),
        *active,
    ]
    inner = ("bin",) if sys.platform == "win32" else ("lib", "lib64")
    present = (each for each in dict.fromkeys(roots) if each and os.path.isdir(each))
    return [os.path.join(each, name) for each in present for name in inner]


def find(stem: str, places: Sequence[str]) -> str | None:
    """A library's path in the first folder that has it, or else a name that the loader knows."""
    if sys.platform == "win32":
        # The SDK puts its release in the name: amd_comgr0604.dll.
        pattern = rf"{stem}[\d_]*\.dll"
        names = [*(f"{stem}_{version}.dll" for version in _VERSIONS[stem]), f"{stem}.dll"]
    else:
        pattern = rf"lib{stem}\.so(\.\d+)*"
        names = [f"lib{stem}.so", *(f"lib{stem}.so.{version}" for version in _VERSIONS[stem])]
    paths = (path for folder in places for path in _newest_first(folder, pattern))
    found = next(filter(os.path.isfile, paths), None)
    found = found or next(filter(libraries.installed, names), None)
    debug.trace(f"{stem}: {found or 'not found in ' + ', '.join([*places, 'the loader path'])}")
    return found


def load(stem: str, beside: str | None) -> ctypes.CDLL:
    """`beside` is the HIP library that the probe found. Its own ROCm's libraries match it."""
    if stem == HIP and beside:
        return libraries.load(beside)
    own = [os.path.dirname(beside)] if beside and os.path.isabs(beside) else []
    if found := find(stem, [*own, *folders()]):
        return libraries.load(found)
    file = f"{stem}.dll" if sys.platform == "win32" else f"lib{stem}.so"
    raise RunError(f"ROCm's {_NAMES[stem]}, {file}, was not found. {_FIX}")


def packages_beside(python: str) -> list[str]:
    """An interpreter's package folders, if it lies in its environment."""
    return _site_packages(os.path.dirname(os.path.dirname(python)))


def packages_of(python: str, timeout: float) -> list[str]:
    """An interpreter's `sys.path`, from itself, as it may be a shim or a wrapper."""
    import subprocess

    command = [python, "-c", "import sys; print('', *sys.path, sep='\\n')"]
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as cause:
        raise RunError(getattr(cause, "strerror", None) or "it did not answer") from None
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().rpartition("\n")[2][:200]
        raise RunError(said or f"it ended with status {done.returncode}")
    return list(filter(os.path.isabs, os.fsdecode(done.stdout).splitlines()))


def _site_packages(prefix: str) -> list[str]:
    versions = _newest_first(os.path.join(prefix, "lib"), r"python3\.\d+t?")
    return [os.path.join(each, "site-packages") for each in (*versions, f"{prefix}/Lib")]


def _in_packages(packages: Sequence[str]) -> list[str]:
    """ROCm's own wheels, and PyTorch's, which carry a copy of it."""
    names = ("_rocm_sdk_core", "torch")
    return [os.path.join(folder, name) for name in names for folder in packages if folder]


def _newest_first(folder: str, pattern: str) -> list[str]:
    try:
        names = [name for name in os.listdir(folder) if re.fullmatch(pattern, name)]
    except OSError:
        return []
    names.sort(key=lambda name: [*map(int, re.findall("[0-9]+", name))], reverse=True)
    return [os.path.join(folder, name) for name in names]
