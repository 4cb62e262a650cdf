"""An open, synthesisable model of Apple's M1 Neural Engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ane_arch.config import Config
    from ane_arch.errors import InputError, ToolError
    from openane.api import Program, Result, load
    from openane.checking.report import Report
    from openane.device import Device, DeviceArray
    from openane.errors import EngineFault, Mismatch
    from openane.models import check, compile

__all__ = [
    "Config",
    "Device",
    "DeviceArray",
    "EngineFault",
    "InputError",
    "Mismatch",
    "Program",
    "Report",
    "Result",
    "ToolError",
    "check",
    "compile",
    "load",
]

_HOMES = (
    "ane_arch.errors",
    "ane_arch.config",
    "openane.errors",
    "openane.api",
    "openane.device",
    "openane.checking.report",
    "openane.models",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `openane --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'openane' has no attribute {name!r}")
    return next(vars(module)[name] for module in map(import_module, _HOMES) if name in vars(module))
