"""Where a job is asked to run, and the cores and memory that this process may use."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from knndist.errors import InputError
from knndist.planning.memory import MIB, Workers, threads_within

LOOPBACK = "127.0.0.1"
ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"
OFF = "off"
MAX_THREADS = 8
"""The limit for one process. More threads would queue for the GIL between compiled calls."""


class MachineLimits(NamedTuple):
    """The cores and the bytes of memory that a job may use on one machine."""

    cores: int
    memory: int


@dataclass(frozen=True)
class Resources:
    """The flags that say where a job runs. None of them changes the answer."""

    workers: int | None = None
    threads: int | None = None
    memory: str | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    cluster: Literal["slurm", "srun"] | None = None
    dashboard: str | None = None
    performance_report: str | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.scheduler, self.scheduler_file, self.cluster))) > 1:
            raise InputError("give only one of --scheduler, --scheduler-file and --cluster.")
        if self.is_given and (self.threads or self.memory or self.dashboard not in (None, OFF)):
            raise InputError(
                "--threads, --memory and --dashboard apply to a cluster that knndist starts. "
                "With a scheduler of your own, set them on that cluster instead."
            )
        _ = self.worker_memory, self.dashboard_address  # Refuse bad values before any reading.

    @property
    def is_given(self) -> bool:
        """Whether the flags name a cluster that is already running."""
        return bool(self.scheduler or self.scheduler_file)

    @property
    def is_local(self) -> bool:
        return not (self.is_given or self.cluster)

    @property
    def worker_memory(self) -> int | None:
        if not self.memory:
            return None
        with suppress(ValueError, OverflowError):
            if (count := parse_bytes(self.memory)) >= 10**6:
                return count
        raise InputError(f"--memory {self.memory} is not a size. Write it like 4GB or 500MB.")

    @property
    def dashboard_address(self) -> str:
        """The scheduler's HTTP address, with a host, since Dask binds a bare port everywhere."""
        if self.dashboard == OFF:  # Dask listens anyway, so it gets a port with no pages.
            return ANY_LOOPBACK_PORT
        host, _, port = (self.dashboard or "8787").rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise InputError(f"--dashboard {self.dashboard} is not a PORT, a HOST:PORT or off.")
        return f"{host or LOOPBACK}:{port}"

    def local_workers(self, *, many_processes: bool = False) -> Workers:
        """Return the workers for this machine."""
        return self.workers_on(machine_limits(), many_processes=many_processes)

    def workers_on(self, machine: MachineLimits, *, many_processes: bool = False) -> Workers:
        """Divide a machine among workers, as far as the flags leave that open."""
        most_threads = 1 if many_processes and not self.memory else MAX_THREADS
        count = self.workers or (1 if self.threads else math.ceil(machine.cores / most_threads))
        memory = self.worker_memory or machine.memory // count
        cores = max(1, machine.cores // count)
        threads = self.threads or min(cores, threads_within(memory) or cores)
        return Workers(count, threads, memory)


def pooled(groups: Sequence[Workers]) -> Workers:
    """Return all the cores, as workers like the one with the least memory for each thread."""
    least = min(groups, key=lambda group: group.memory / group.threads)
    cores = sum(group.cores for group in groups)
    return Workers(cores // least.threads, least.threads, least.memory)


@cache
def machine_limits() -> MachineLimits:
    """Return the lowest of the limits of the machine, its control groups and a Slurm job."""
    group = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    granted = int(os.environ.get("SLURM_CPUS_ON_NODE", CPU_COUNT))
    cores = min(CPU_COUNT, granted, *group["cpu"])
    memory = min(MEMORY_LIMIT, slurm_memory(granted) or MEMORY_LIMIT, *group["memory"])
    return MachineLimits(cores, memory)


def slurm_memory(cores: int) -> int:
    """Return the job's bytes on a node where it has these cores, or 0 if Slurm sets no limit."""
    each = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    return MIB * (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or each * cores)


def cgroup_limits(membership: Path, root: Path) -> Mapping[str, list[int]]:
    """Return the limits of our control group and its parents. Dask misses those of the parents."""
    limits: dict[str, list[int]] = {"cpu": [], "memory": []}
    for group in _groups(membership, root):
        for names in (["memory.max"], ["memory.limit_in_bytes"]):
            limits["memory"] += _numbers(group, names)
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if len(share := _numbers(group, names)) == 2:
                limits["cpu"].append(math.ceil(share[0] / share[1]))
    return limits


def _groups(membership: Path, root: Path) -> Iterator[Path]:
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        ours = Path(name.lstrip("/"))
        yield from (root / controllers / group for group in (ours, *ours.parents))


def _numbers(group: Path, names: list[str]) -> list[int]:
    """Return the numbers in these files, without `max` and `-1`, which mean no limit."""
    try:
        words = [word for name in names for word in (group / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words if word.isdecimal()]
