"""A hardware precision probe. `docs/python.md` describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"
__all__ = [
    "Audit",
    "Blaslt",
    "Description",
    "Doctor",
    "Fleet",
    "InputError",
    "Matmul",
    "Operations",
    "Policy",
    "Report",
    "Snapshot",
    "Trial",
    "audit",
    "audit_program",
    "check_operations",
    "choose_blaslt",
    "choose_policy",
    "describe_devices",
    "diagnose",
    "list_devices",
    "measure_matmul",
    "run_checks",
    "try_model",
]

if TYPE_CHECKING:
    from dtprobe.api.audit import Audit, audit, audit_program
    from dtprobe.api.blaslt import Blaslt, choose_blaslt
    from dtprobe.api.devices import Description, Fleet, Snapshot, describe_devices, list_devices
    from dtprobe.api.doctor import Doctor, diagnose
    from dtprobe.api.matmul import Matmul, measure_matmul
    from dtprobe.api.ops import Operations, check_operations
    from dtprobe.api.policy import Policy, choose_policy
    from dtprobe.api.trial import Trial, try_model
    from dtprobe.api.verify import Report, run_checks
    from dtprobe.core.problems import InputError
else:
    # Each command pays only for the part that it uses.
    _MODULES = {
        **dict.fromkeys(("Report", "run_checks"), "api.verify"),
        **dict.fromkeys(("Fleet", "Snapshot", "list_devices"), "api.devices"),
        **dict.fromkeys(("Policy", "choose_policy"), "api.policy"),
        **dict.fromkeys(("Matmul", "measure_matmul"), "api.matmul"),
        **dict.fromkeys(("Operations", "check_operations"), "api.ops"),
        **dict.fromkeys(("Trial", "try_model"), "api.trial"),
        **dict.fromkeys(("Audit", "audit", "audit_program"), "api.audit"),
        **dict.fromkeys(("Doctor", "diagnose"), "api.doctor"),
        **dict.fromkeys(("Description", "describe_devices"), "api.devices"),
        **dict.fromkeys(("Blaslt", "choose_blaslt"), "api.blaslt"),
        "InputError": "core.problems",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'dtprobe' has no attribute {name!r}")
        return getattr(import_module(f"dtprobe.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *__all__]
