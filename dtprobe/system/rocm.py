"""Find ROCm's libraries: in a Python environment, under /opt, or where the system keeps them."""

import ctypes
import os
import re
import sys
from collections.abc import Sequence

from dtprobe.core.problems import RunError
from dtprobe.system import debug, libraries

# The libraries' file names, without the system's prefix and suffix.
HIP, COMGR, SMI = "amdhip64", "amd_comgr", "amd_smi"
# The loader finds a library only by its full name. Unless ROCm's development packages are
# installed, that name has one of these versions in it.
_VERSIONS = {HIP: range(8, 4, -1), COMGR: range(4, 1, -1), SMI: range(28, 22, -1)}
_DESCRIPTIONS = {HIP: "HIP runtime", COMGR: "code object manager", SMI: "management library"}
_INSTALL = "AMD's Adrenalin driver or the HIP SDK" if sys.platform == "win32" else "ROCm"
_FIX = (
    f"Install {_INSTALL}, or say where it is: set ROCM_PATH, or pass --python with the "
    "interpreter of an environment that has ROCm or PyTorch for ROCm."
)


def folders(root: str = "/", packages: Sequence[str] = ()) -> list[str]:
    """List the folders that may hold ROCm's libraries, best first.

    `packages` are the package folders of the environment that `--python` named.
    """
    configured = [os.environ.get(name) for name in ("ROCM_HOME", "ROCM_PATH", "HIP_PATH")]
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    active_packages = [folder for prefix in active if prefix for folder in _site_packages(prefix)]
    roots = [
        *_in_packages(packages),
        *configured,
        *_in_packages(sys.path),
        *(os.path.join(root, "opt", name) for name in ("rocm", "rocm/core")),
        *_newest_first(os.path.join(root, "opt/rocm"), r"core-[\d.]+"),
        *_newest_first(os.path.join(root, "opt"), r"rocm-[\d.]+"),
        *_in_packages(active_packages),
        *active,
    ]
    present = [each for each in dict.fromkeys(roots) if each and os.path.isdir(each)]
    if sys.platform == "win32":
        own = [os.path.join(each, name) for each in present for name in ("bin", "lib")]
        return [*own, libraries.windows_system_folder()]
    return [os.path.join(each, name) for each in present for name in ("lib", "lib64")]


def find(library: str, places: Sequence[str]) -> str | None:
    """Return the library's path in the first folder that has it, or a name the loader knows."""
    versions = _VERSIONS[library]
    if sys.platform == "win32":
        # The driver has amd_comgr_2.dll, for example, and the SDK amd_comgr0604.dll.
        pattern = rf"(?i){library}[\d_]*\.dll"
        names = [*(f"{library}_{version}.dll" for version in versions), f"{library}.dll"]
    else:
        pattern = rf"lib{library}\.so(\.\d+)*"
        names = [f"lib{library}.so", *(f"lib{library}.so.{version}" for version in versions)]
    paths = (path for folder in places for path in _newest_first(folder, pattern))
    location = next(filter(os.path.isfile, paths), None)
    location = location or next(filter(libraries.installed, names), None)
    debug.trace(
        f"{library}: {location or 'not found in ' + ', '.join([*places, 'the loader path'])}"
    )
    return location


def load(library: str, hip_path: str | None) -> ctypes.CDLL:
    """`hip_path` is the HIP library that the probe found. A library beside it is preferred."""
    if library == HIP and hip_path:
        return libraries.load(hip_path)
    beside_hip = [os.path.dirname(hip_path)] if hip_path and os.path.isabs(hip_path) else []
    if path := find(library, [*beside_hip, *folders()]):
        return libraries.load(path)
    file = f"{library}.dll" if sys.platform == "win32" else f"lib{library}.so"
    raise RunError(f"ROCm's {_DESCRIPTIONS[library]}, {file}, was not found. {_FIX}")


def packages_beside(python: str) -> list[str]:
    """Guess an interpreter's package folders from its path, without starting it."""
    folder = os.path.dirname(python)
    # It is in bin/ or Scripts/, except that conda on Windows puts it at the top.
    return [*_site_packages(os.path.dirname(folder)), *_site_packages(folder)]


def packages_of(python: str, timeout: float) -> list[str]:
    """Ask an interpreter for its `sys.path`. This works for a shim or a wrapper script too."""
    from dtprobe.system.programs import output

    script = "import sys; print('', *sys.path, sep='\\n')"
    lines = output(python, "-c", script, timeout=timeout, PYTHONIOENCODING="utf-8:replace")
    return list(filter(os.path.isabs, lines.splitlines()))


def _site_packages(prefix: str) -> list[str]:
    versions = _newest_first(os.path.join(prefix, "lib"), r"python3\.\d+t?")
    return [os.path.join(lib, "site-packages") for lib in (*versions, os.path.join(prefix, "Lib"))]


def _in_packages(packages: Sequence[str]) -> list[str]:
    """ROCm can come in its own wheels, and PyTorch's wheels for ROCm carry a copy of it."""
    names = ("_rocm_sdk_core", "torch")
    return [os.path.join(folder, name) for name in names for folder in packages if folder]


def _newest_first(folder: str, pattern: str) -> list[str]:
    try:
        names = [name for name in os.listdir(folder) if re.fullmatch(pattern, name)]
    except OSError:
        return []
    names.sort(key=lambda name: [*map(int, re.findall("[0-9]+", name))], reverse=True)
    return [os.path.join(folder, name) for name in names]
