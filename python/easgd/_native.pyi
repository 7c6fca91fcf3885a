import enum
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from easgd import _session
from easgd._replica import Arena, Replica

version: str

def stop_requested() -> bool: ...
def is_url(path: bytes, /) -> bool: ...
def names_in(folder: bytes, /) -> list[bytes]: ...
def copy_file(source: bytes, target: bytes, /) -> None: ...
def remove_tree(path: bytes, /) -> None: ...
def warn(text: str, /) -> None: ...
def samples_at(begin: int, end: int, samples: int, seed: int, /) -> list[int]: ...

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
    budget_steps: int | None
    budget_epochs: float | None
    batch_size: int
    is_deterministic: bool
    timeout_seconds: float
    is_insecure: bool
    secret_file: str | None
    has_loopback_servers: bool

def find_job(
    path: str | None,
    assignments: Sequence[str],
    cluster: ClusterSpec,
    task: tuple[str, int] | None,
    asks_scheduler: bool,
) -> Job: ...
def cut_shares(
    job: Job, variables: VariableRegistry, takes_part: Sequence[bool], /
) -> list[list[tuple[int, int]]]: ...
def hash_of_cells(variable: Variable, begin: int, end: int, arena: Arena, /) -> int: ...

class StopSignals: ...

class Follower:
    def __init__(
        self,
        config_json: str,
        servers: Sequence[str],
        trainers: int,
        samples: int,
        sender: tuple[int, int, int],
        variables: VariableRegistry,
        share: Sequence[tuple[int, int]],
        replica: Replica,
        /,
    ) -> None: ...
    def obey(self, order: bytes, spare: Arena | None, /) -> None: ...
    def report(self) -> bytes: ...

# It is an `easgd._session.Session`.
def Session(
    job: Job,
    variables: VariableRegistry,
    replica: object,
    threads: int,
    samples: int,
    wants_reports: bool,
    shares: Sequence[Sequence[tuple[int, int]]] = ...,
    channel: object = None,
    tables: Sequence[tuple[str, str]] = ...,
) -> _session.Session: ...

class Fetch:
    def __len__(self) -> int: ...
    def copy_into(self, ids: NDArray[Any], rows: NDArray[Any], /) -> None: ...

class StoredTable:
    def __init__(self, path: str, name: str, width: int, /) -> None: ...
    def read(self, uses: NDArray[Any], positions: NDArray[Any], /) -> Fetch: ...

def check_server_table(config_json: str, /) -> None: ...
def fetch_rows(
    session: _session.Session,
    table: int,
    uses: NDArray[Any],
    positions: NDArray[Any],
    for_training: bool,
    /,
) -> Fetch: ...
def await_rows(session: _session.Session, fetch: Fetch, may_turn: bool, /) -> None: ...
def add_row_gradients(
    session: _session.Session,
    table: int,
    ids: NDArray[Any],
    counts: NDArray[Any],
    rows: NDArray[Any],
    gradients: NDArray[Any],
    /,
) -> None: ...
def push_rows(session: _session.Session, rate_factor: float, /) -> None: ...
