"""Elastic-averaging SGD for your own training loop.

See also `easgd.torch`, `easgd.transformers`, `easgd.lightning` and `easgd.keras`.
"""

from easgd._arrays import Worker
from easgd._job import Role, role
from easgd._native import (
    ClusterSpec,
    DeviceSpec,
    Error,
    InputError,
    Policy,
    Variable,
    VariableRegistry,
    version,
)
from easgd._options import Exchange, JobOptions
from easgd._session import JobEnded

__version__ = version
__all__ = [
    "ClusterSpec",
    "DeviceSpec",
    "Error",
    "Exchange",
    "InputError",
    "JobEnded",
    "JobOptions",
    "Policy",
    "Role",
    "Variable",
    "VariableRegistry",
    "Worker",
    "role",
]
