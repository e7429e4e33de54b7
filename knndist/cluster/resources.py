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
OFF = "off"
MOST_THREADS = 8
"""In one process. More would queue for the interpreter's lock between compiled calls."""


class Allowance(NamedTuple):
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
            raise InputError("--scheduler, --scheduler-file and --cluster are rivals. Give one.")
        if self.is_given and (self.threads or self.memory or self.dashboard not in (None, OFF)):
            raise InputError(
                "--threads, --memory and --dashboard shape a cluster that knndist starts. "
                "With a scheduler of your own, set them on that cluster instead."
            )
        _ = self.worker_memory, self.dashboard_address  # refused now, not after hours of reading

    @property
    def is_given(self) -> bool:
        """The cluster is running already."""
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
        """Always with a host, since Dask reads a bare port as every interface."""
        if self.dashboard == OFF:
            return OFF
        host, _, port = (self.dashboard or "8787").rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise InputError(f"--dashboard {self.dashboard} is not a PORT, a HOST:PORT or off.")
        return f"{host or LOOPBACK}:{port}"

    def local_workers(self, *, many_processes: bool = False) -> Workers:
        return self.dividing(allowance(), many_processes=many_processes)

    def dividing(self, machine: Allowance, *, many_processes: bool = False) -> Workers:
        """The workers of one machine. What the flags leave open, they share out among them."""
        most_threads = 1 if many_processes and not self.memory else MOST_THREADS
        count = self.workers or (1 if self.threads else math.ceil(machine.cores / most_threads))
        memory = self.worker_memory or machine.memory // count
        cores = max(1, machine.cores // count)
        threads = self.threads or min(cores, threads_within(memory) or cores)
        return Workers(count, threads, memory)


def pooled(groups: Sequence[Workers]) -> Workers:
    """Planned for as if all were like the one with the least memory for each thread."""
    least = min(groups, key=lambda group: group.memory / group.threads)
    cores = sum(group.cores for group in groups)
    return Workers(cores // least.threads, least.threads, least.memory)


@cache
def allowance() -> Allowance:
    """The least of the machine, its control groups and a Slurm job, which may not be enforced."""
    group = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    granted = int(os.environ.get("SLURM_CPUS_ON_NODE", CPU_COUNT))
    cores = min(CPU_COUNT, granted, *group["cpu"])
    memory = min(MEMORY_LIMIT, slurm_memory(granted) or MEMORY_LIMIT, *group["memory"])
    return Allowance(cores, memory)


def slurm_memory(cores: int) -> int:
    """What the job has on a node where it has these cores; 0 if Slurm sets no limit."""
    each = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    return MIB * (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or each * cores)


def cgroup_limits(membership: Path, root: Path) -> Mapping[str, list[int]]:
    """Dask misses those of the groups above ours, which is where Slurm and systemd set them."""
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
    """No limit is written as max or as -1."""
    try:
        words = [word for name in names for word in (group / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words if word.isdecimal()]
