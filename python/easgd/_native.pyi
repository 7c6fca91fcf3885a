import enum
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from easgd._replica import Replica

version: str

def stop_requested() -> bool: ...

class Error(RuntimeError):
    exit_code: int

class InputError(Error, ValueError): ...

class DeviceSpec:
    def __init__(self, text: str = "") -> None: ...
    @property
    def job(self) -> str | None: ...
    @property
    def replica(self) -> int | None: ...
    @property
    def task(self) -> int | None: ...
    @property
    def device_type(self) -> str | None: ...
    @property
    def device_index(self) -> int | None: ...
    def merged_with(self, inner: DeviceSpec, /) -> DeviceSpec: ...

class ClusterSpec:
    def __init__(self, jobs: Mapping[str, Sequence[str]]) -> None: ...
    @property
    def jobs(self) -> list[str]: ...
    def addresses(self, job: str) -> list[str]: ...
    def parse_device(self, text: str, /) -> DeviceSpec: ...

class Policy(enum.Enum):
    ELASTIC = 0
    AVERAGED = 1
    FROZEN = 3

class Variable:
    name: str
    shape: list[int]
    offset: int
    size: int
    local_device: DeviceSpec
    policy: Policy

class VariableRegistry:
    def __init__(self, local_device: DeviceSpec = ...) -> None: ...
    def get_variable(self, name: str, shape: Sequence[int], policy: Policy = ...) -> Variable: ...
    @property
    def variables(self) -> list[Variable]: ...
    @property
    def arena_size(self) -> int: ...

class Job:
    job_name: str
    task_index: int
    rank: int | None
    workers: int
    is_chief: bool
    seed: int
    run_dir: str | None
    config_json: str
    cluster: ClusterSpec

def find_job(
    path: str | None, assignments: Sequence[str], cluster: ClusterSpec, task: tuple[str, int] | None
) -> Job: ...

class Session:
    moving_rate: float
    is_chief: bool
    steps: int
    exchanges: int
    job_steps: int
    progress: float
    def __init__(
        self, job: Job, variables: VariableRegistry, replica: Replica, threads: int, /
    ) -> None: ...
    def running(self) -> bool: ...
    def step(self, learning_rate: float, /) -> bool: ...
    def add_losses(self, loss: float, accuracy: float, batches: int, /) -> None: ...
    def finish(self) -> int: ...
    def abandon(self, reason: str, /) -> None: ...
    def pull_center(self, arena: npt.NDArray[np.float32], /) -> None: ...
    def report(self, scores: Sequence[tuple[str, float]], /) -> None: ...
    def center_devices(self, index: int, /) -> list[str]: ...
