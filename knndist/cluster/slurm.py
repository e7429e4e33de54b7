"""Workers from Slurm: on the nodes of this allocation, or in jobs of their own.

The key reaches them on the standard input of `srun` or `sbatch`, so no folder has to hold it.
"""

import json
import logging
import math
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import Any, cast

import dask
from distributed.utils import get_ip, get_ip_interface

from knndist.cluster.connection import WorkerPool
from knndist.cluster.resources import (
    ANY_LOOPBACK_PORT,
    MachineLimits,
    Resources,
    machine_limits,
    pooled,
    slurm_memory,
)
from knndist.cluster.settings import as_environment
from knndist.cluster.supervisor import WorkerConfig, supervise
from knndist.errors import InputError, KnndistError
from knndist.planning.memory import Workers

QUEUE_SECONDS = 30
"""The longest interval between calls of `squeue`, which load a controller that others share."""

_WRONG_NETWORK = "If they cannot reach the scheduler, set jobqueue.slurm.interface"

log = logging.getLogger(__name__)


class Allocation:
    """One task on each node, which divides the job's share of that node among workers."""

    def __init__(self, resources: Resources) -> None:
        listed = os.environ.get("SLURM_JOB_CPUS_PER_NODE")
        if not listed:
            raise InputError(
                "--cluster srun uses the nodes of a Slurm job, and this is not one. "
                "Run it under sbatch or salloc, or use --cluster slurm."
            )
        self._nodes = [_node_workers(resources, cores) for cores in cores_by_node(listed)]
        self.workers = pooled(self._nodes)

    @contextmanager
    def launch(self, config: WorkerConfig) -> Iterator[WorkerPool]:
        nodes = len(self._nodes)
        command = [
            *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"),
            *("--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"),
            *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),  # A lost node stops no other.
            *("--quiet", "--input=all", sys.executable, "-P", "-m", __name__),
        ]
        environment = {name: value for name, value in os.environ.items() if "_PER_TASK" not in name}
        message = json.dumps([astuple(config), [astuple(node) for node in self._nodes]])
        self._step = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=2, env=environment, process_group=0
        )
        assert self._step.stdin
        try:
            os.write(self._step.stdin.fileno(), f"{message}\n".encode())
            yield self
        finally:
            try:
                self._step.communicate(timeout=5)
            except subprocess.TimeoutExpired:
                self._step.terminate()

    def maintain(self, joined: int) -> None:
        if self._step.poll() is not None:
            raise KnndistError(f"the workers on every node have stopped. {_WRONG_NETWORK}")


def cores_by_node(listed: str) -> list[int]:
    """Expand Slurm's notation, in which 8, 8 and 4 are `8(x2),4`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
    return [int(cores) for cores, times in runs for _ in range(int(times or 1))]


def _node_workers(resources: Resources, cores: int) -> Workers:
    if resources.threads and not resources.workers:
        resources = replace(resources, workers=max(1, cores // resources.threads))
    return resources.workers_on(
        MachineLimits(cores, slurm_memory(cores) or machine_limits().memory)
    )


class Jobs:
    """Jobs as dask-jobqueue writes them from `jobqueue.slurm`. Those that end are replaced."""

    def __init__(self, resources: Resources) -> None:
        try:
            from dask_jobqueue.slurm import SLURMJob
        except ImportError:
            raise InputError(
                "--cluster slurm needs dask-jobqueue. Install knndist with its slurm extra."
            ) from None
        self._job_class = cast("Any", SLURMJob)
        self._size = _job_size(resources)
        sample = self._job_class("", **self._size)
        self._processes: int = sample.worker_processes
        self._wanted = math.ceil((resources.workers or 1) / self._processes)
        self.workers = Workers(
            self._wanted * self._processes,
            sample.worker_process_threads,
            sample.worker_memory // self._processes,
        )
        self._queued: list[str] = []
        self._submitted = 0

    @contextmanager
    def launch(self, config: WorkerConfig) -> Iterator[WorkerPool]:
        """Submit the jobs. A separate process cancels them when this one ends, however it ends."""
        self._config = config
        self._launched = self._polled = time.monotonic()
        canceler = ["xargs", "--no-run-if-empty", "scancel", "--quiet"]
        with subprocess.Popen(canceler, stdin=subprocess.PIPE, start_new_session=True) as process:
            assert process.stdin
            self._to_cancel = process.stdin.fileno()
            for _ in range(self._wanted):
                self._submit()
            log.info("Submitted to Slurm: job %s.", ", ".join(self._queued))
            yield self

    def maintain(self, joined: int) -> None:
        """Replace only as many jobs as had workers join, so that a broken job is not repeated."""
        now = time.monotonic()
        if now - self._polled < min(QUEUE_SECONDS, 1 + (now - self._launched) / 10):
            return
        self._polled, last = now, self._queued[-1]
        try:
            listed = _slurm("squeue", "--me", "--all", "--noheader", "--format=%i").split()
        except KnndistError:
            return  # The controller is busy. The next call asks again.
        self._queued = [job for job in self._queued if job in listed]
        allowed = self._wanted + math.ceil(joined / self._processes)
        while len(self._queued) < self._wanted and self._submitted < allowed:
            log.info("A Slurm job has ended. Job %s takes its place.", self._submit())
        if not self._queued:
            raise KnndistError(
                f"Slurm job {last} ended before its workers joined. Its log says why. "
                + _WRONG_NETWORK
            )

    def _submit(self) -> str:
        job = _slurm("sbatch", "--parsable", script=self._script()).strip().split(";")[0]
        os.write(self._to_cancel, f"{job}\n".encode())
        self._queued.append(job)
        self._submitted += 1
        return job

    def _script(self) -> str:
        settings = as_environment(self._config.settings)
        exports = [f"export {name}={shlex.quote(value)}" for name, value in settings.items()]
        no_dashboard = ["--no-dashboard", "--dashboard-address", ANY_LOOPBACK_PORT]
        # Slurm refuses the --mem that dask-jobqueue writes beside a site's --mem-per-cpu.
        skipped = _configured("job-directives-skip") or []
        if any("--mem-per-" in line for line in _configured("job-extra-directives") or []):
            skipped = [*skipped, "--mem="]
        job = self._job_class(
            self._config.scheduler,
            name=f"slurm-{self._submitted}",
            protocol="tls",
            job_script_prologue=exports + (_configured("job-script-prologue") or []),
            worker_extra_args=no_dashboard + (_configured("worker-extra-args") or []),
            job_directives_skip=skipped,
            **self._size,
        )
        return str(job.job_script())


POOLS: dict[str, type[Allocation | Jobs]] = {"srun": Allocation, "slurm": Jobs}
"""The worker pool for each value of --cluster."""


def _job_size(resources: Resources) -> dict[str, Any]:
    """Return each job's size from Dask's configuration, overridden by the flags for each worker."""
    size = {name: _configured(name) for name in ("cores", "memory", "processes")}
    if resources.threads or resources.memory:
        size["processes"] = size["processes"] or 1
    if resources.threads:
        size["cores"] = resources.threads * size["processes"]
    if resources.worker_memory:
        size["memory"] = resources.worker_memory * size["processes"]
    if not size["cores"] or not size["memory"]:
        raise InputError(
            "--cluster slurm needs the size of a job. Give --threads and --memory, or set "
            "jobqueue.slurm.cores and jobqueue.slurm.memory in Dask's configuration."
        )
    return size


def scheduler_host() -> str:
    """Return our address on the configured network, or on the one to Slurm's controller."""
    options = _configured("scheduler-options") or {}
    if options.get("host"):
        return str(options["host"])
    if interface := options.get("interface") or _configured("interface"):
        try:
            return str(get_ip_interface(interface))
        except ValueError as error:
            raise InputError(f"jobqueue.slurm.interface: {error}") from None
    settings = _slurm("scontrol", "show", "config")
    *_, controller = re.findall(r"[^\s()]+", re.findall(r"SlurmctldHost\S*\s*=(.*)", settings)[0])
    return str(get_ip(controller))


def _configured(name: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{name}", None)


def _slurm(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not here. Run this on a Slurm login node.") from None
    if done.returncode:
        raise KnndistError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def _supervise_node() -> None:
    if message := sys.stdin.readline():
        config, nodes = json.loads(message)
        workers = Workers(*nodes[int(os.environ["SLURM_NODEID"])])
        supervise(WorkerConfig(*config), workers, sys.stdin.fileno())


if __name__ == "__main__":
    _supervise_node()
