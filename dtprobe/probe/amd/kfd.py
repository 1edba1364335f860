"""List AMD's GPUs from the kernel's KFD topology, in the order in which ROCr counts them."""

import os
from dataclasses import replace

from dtprobe.catalog.architectures import gfx_name
from dtprobe.catalog.gpus import AMD_MODELS, is_mi300a
from dtprobe.core.devices import Details, Device, pci_address
from dtprobe.core.problems import Problem, error, warning
from dtprobe.core.text import listing
from dtprobe.probe.system import System, number
from dtprobe.probe.vendor_query import NOT_INSTALLED, Answer
from dtprobe.system import debug

# The first is a link to the second, which a copy of sys/ may lack.
_TOPOLOGIES = ("sys/class/kfd/kfd/topology/nodes", "sys/devices/virtual/kfd/kfd/topology/nodes")
_FRAME_BUFFERS = (1, 2)  # heap_type: public and private video memory
_JOIN_GROUPS = (
    "Join the group that owns it (`sudo usermod -aG render,video $USER`), and log in again."
)


def read(system: System, *, detailed: bool) -> Answer:
    topology = next((path for path in _TOPOLOGIES if system.entries(path)), None)
    if topology is None:
        return NOT_INSTALLED
    answer = Answer([], [])
    # A copy of sys/ alone says nothing about device files.
    has_files = system.live or os.path.isdir(system.path("dev/dri"))
    nodes = sorted({n for n in map(number, system.entries(topology)) if n is not None})
    hint = "See `dmesg`." if system.live else "Copy the file again."
    # ROCm numbers the nodes anew, without those that it cannot open.
    runtime_node = 0
    for node in nodes:
        folder = f"{topology}/{node}"
        file, fault = f"{folder}/properties", "it has no simd_count"
        try:
            facts, malformed = _parse(system.text(file))
        except PermissionError:
            debug.trace(f"kfd: node {node} belongs to another container or job")
            continue
        except OSError as cause:
            facts, malformed, fault = {}, [], cause.strerror or str(cause)
        if "simd_count" not in facts:
            message = f"KFD node {node} could not be read, and may be a GPU"
            message += f" ({system.path(file)}: {fault})"
            answer.problems.append(error("driver-error", message, hint, "hip"))
        elif facts["simd_count"]:
            if malformed:
                message = f"{system.path(file)}: ignored, as not a name and a number: "
                message += f"{'lines' if len(malformed) > 1 else 'line'} {listing(malformed)}"
                answer.problems.append(warning("bad-property", message, hint, "hip"))
            device = _gpu(
                system, folder, facts, name=f"amd:{len(answer.devices)}", detailed=detailed
            )
            details: Details = {**device.details, "kfd_node": node, "runtime_node": runtime_node}
            hidden_by = None
            if has_files:
                hidden_by = _missing_file(system, facts, name=device.id, problems=answer.problems)
            answer.devices.append(replace(device, details=details, hidden_by=hidden_by))
            if hidden_by:
                continue
        runtime_node += 1
    if answer.devices and all(device.hidden_by for device in answer.devices):
        hint = "In a container, add --device=/dev/kfd --device=/dev/dri."
        message = "the AMD GPUs' device files are not available here"
        answer.problems.append(warning("gpu-not-passed", message, hint, "hip"))
    return answer


def _parse(text: str | None) -> tuple[dict[str, int], list[str]]:
    """Return a properties file's values, and the numbers of the lines that are malformed."""
    facts, malformed = {}, []
    for at, row in enumerate(map(str.split, (text or "").splitlines()), 1):
        if len(row) == 2 and (value := number(row[1])) is not None:
            facts[row[0]] = value
        elif row:
            malformed.append(str(at))
    return facts, malformed


def _missing_file(
    system: System, facts: dict[str, int], *, name: str, problems: list[Problem]
) -> str | None:
    """ROCr skips a GPU whose device file is missing, which shifts the others' indices."""
    files = ["dev/kfd"] if system.live else []
    files += [f"dev/dri/renderD{facts['drm_render_minor']}"] if "drm_render_minor" in facts else []
    for file in files:
        if not os.path.lexists(system.path(file)):
            return f"a missing /{file}"
        if system.live and not os.access(system.path(file), os.R_OK | os.W_OK):
            problems.append(error("no-permission", f"no access to /{file}", _JOIN_GROUPS, name))
            break
    return None


def _gpu(
    system: System, folder: str, facts: dict[str, int], *, name: str, detailed: bool
) -> Device:
    model, arch = AMD_MODELS.get(facts.get("device_id", 0), (None, None))
    if version := facts.get("gfx_target_version"):
        arch = gfx_name(version // 10000, version // 100 % 100, version % 100)
    card = f"sys/class/drm/renderD{facts.get('drm_render_minor')}/device"
    address, per_unit = None, facts.get("simd_per_cu")
    if (place := facts.get("location_id")) is not None:
        address = pci_address(facts.get("domain", 0), place >> 8 & 255, place >> 3 & 31, place & 7)

    def parts(kind: str) -> list[dict[str, int]]:
        entries = system.entries(f"{folder}/{kind}")
        return [_parse(system.read(f"{folder}/{kind}/{entry}/properties"))[0] for entry in entries]

    video = (
        b.get("size_in_bytes", 0)
        for b in parts("mem_banks")
        if b.get("heap_type") in _FRAME_BUFFERS
    )
    # A GPU has hundreds of caches, each a file.
    caches = parts("caches") if detailed else []
    cache = max(caches, key=lambda cache: cache.get("size", 0), default={})
    return Device(
        name,
        "gpu",
        vendor="AMD",
        name=system.read(f"{card}/product_name") or model,
        arch=arch,
        uuid=f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else None,
        pci_address=address,
        memory_bytes=sum(video) or facts.get("local_mem_size") or None,
        # The product name, if there is one, need not say so.
        integrated=is_mi300a(model) or None,
        details={
            "backend": "kfd",
            "compute_units": facts["simd_count"] // per_unit if per_unit else None,
            "clock_mhz": facts.get("max_engine_clk_fcompute") or None,
            "local_memory_bytes": facts.get("lds_size_in_kb", 0) << 10 or None,
            "sub_group_sizes": [facts["wave_front_size"]] if "wave_front_size" in facts else None,
            "cache_bytes": cache.get("size", 0) << 10 or None,
            "cache_line_bytes": cache.get("cache_line_size") or None,
        },
    )
