import socket

import dask
import pytest
from click.testing import CliRunner

from knndist.cli import main
from knndist.cluster import slurm
from knndist.cluster.clients import given_client
from knndist.cluster.resources import (
    MachineLimits,
    Resources,
    cgroup_limits,
    machine_limits,
    pooled,
)
from knndist.errors import InputError
from knndist.planning.memory import MIB, Workers


@pytest.fixture
def slurm_job(monkeypatch):
    def grant(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        machine_limits.cache_clear()

    yield grant
    machine_limits.cache_clear()


@pytest.mark.parametrize("memory", [{"MEM_PER_NODE": 700}, {"MEM_PER_CPU": 700}])
def test_an_allocation_is_kept_to_though_slurm_does_not_enforce_it(slurm_job, memory):
    slurm_job(CPUS_ON_NODE=1, **memory)
    assert Resources().local_workers() == Workers(1, 1, 700 * MIB)


def test_a_job_that_has_all_of_a_nodes_memory(slurm_job):
    whole = machine_limits()
    slurm_job(MEM_PER_NODE=0)
    assert machine_limits() == whole


def test_unlike_nodes_are_all_used_and_planned_for_as_the_tightest(slurm_job):
    slurm_job(JOB_CPUS_PER_NODE="16(x2),4", MEM_PER_NODE=8000)
    assert slurm.cores_by_node("16(x2),4") == [16, 16, 4]
    assert slurm.Allocation(Resources(cluster="srun")).workers == Workers(4, 8, 4000 * MIB)
    assert slurm.Allocation(Resources(cluster="srun", threads=2)).workers.cores == 36


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/step/memory.max": "max",
                "slurm/job/step/cpu.max": "max 100000",
                "slurm/job/memory.max": "5000",
                "slurm/cpu.max": "250000 100000",
                "slurm/other/memory.max": "1",
            },
        ),
        (
            "4:memory:/job/step\n2:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "5000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "250000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_the_limits_of_the_control_groups_above_count(tmp_path, membership, files):
    for name, content in (files | {"ours": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert cgroup_limits(tmp_path / "ours", tmp_path) == {"cpu": [3], "memory": [5000]}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, Workers(4, 8, 16)),
        ({"workers": 2}, Workers(2, 16, 32)),
        ({"threads": 2}, Workers(1, 2, 64)),
        ({"memory": "5GB"}, Workers(4, 8, 5 * 10**9)),
    ],
)
def test_a_machine_is_shared_out(flags, expected):
    assert Resources(**flags).workers_on(MachineLimits(32, 64)) == expected


def test_a_pool_has_all_the_cores_and_the_least_memory_for_each():
    assert pooled([Workers(1, 8, 80), Workers(2, 2, 10)]) == Workers(6, 2, 10)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cluster srun", "sbatch or salloc"),
        ("--cluster slurm", "jobqueue.slurm.cores"),
        ("--cluster slurm --scheduler 127.0.0.1:1", "only one of"),
        ("--scheduler 127.0.0.1:1 --memory 4GB", "set them on that cluster"),
        ("--scheduler tls://127.0.0.1:1", "distributed.comm.tls"),
        ("--scheduler-file notes.txt", "notes.txt is not a scheduler file"),
        ("--dashboard localhost", "PORT"),
        ("--performance-report notes.txt", "would replace notes.txt"),
        ("--memory 4", "--memory 4 is not a size"),
        ("--performance-report notes.txt/report.html", "notes.txt/report.html cannot be written"),
    ],
)
def test_a_wrong_place_gets_one_message(tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    done = CliRunner().invoke(main, ["classify", "example:digits", "--out=run", *flags.split()])
    assert done.exit_code == 2, done.output
    (line,) = done.output.splitlines()
    assert words in line


def test_a_folder_without_a_run_has_no_status(tmp_path):
    done = CliRunner().invoke(main, ["status", str(tmp_path)])
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "holds no run" in done.output


def test_a_port_that_never_greets_is_given_up():
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "0.1s"})
    with socket.create_server(("127.0.0.1", 0)) as silent, impatient:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="no scheduler answers"), given_client(address, None):
            pass
