"""Through a real Slurm: a controller and two nodes, each on a test host of its own."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cluster.trial import ROOT, eventually

pytestmark = pytest.mark.slow

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(10.77.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName=a NodeHostname=a NodeAddr=10.77.0.2 CPUs=4 RealMemory=8000
NodeName=b NodeHostname=b NodeAddr=10.77.0.3 CPUs=4 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, login, configuration):
        self.login = [*login, "env", f"SLURM_CONF={configuration}"]

    def __call__(self, *command):
        return subprocess.run([*self.login, *command], capture_output=True, text=True).stdout

    def jobs(self, states="all"):
        return self("squeue", "--noheader", "--format=%i", f"--states={states}").split()

    def is_idle(self):
        return not self.jobs("pending,running,completing")


@pytest.fixture(scope="module")
def slurm(hosts, lacking):
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        lacking("install munge, slurmctld, slurmd and slurm-client")
    with tempfile.TemporaryDirectory() as name:  # pytest's own paths are too long for sockets
        folder, daemons = Path(name), []
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
        for part in ("state", "a", "b"):
            (folder / part).mkdir()
        (folder / "munge.key").write_bytes(os.urandom(64))
        slurm = Slurm(hosts[0], folder / "slurm.conf")

        def start(host, *command):
            daemons.append(subprocess.Popen([*Slurm(host, folder / "slurm.conf").login, *command]))

        try:
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            start(hosts[0], "munged", "-F", "-f", f"--socket={folder}/munge.sock", *files)
            eventually((folder / "munge.sock").exists)
            start(hosts[0], "slurmctld", "-D")
            eventually(lambda: "UP" in slurm("scontrol", "ping"))
            start(hosts[1], "slurmd", "-D", "-N", "a")
            start(hosts[2], "slurmd", "-D", "-N", "b")
            eventually(lambda: slurm("sinfo", "--noheader", "--format=%D %T") == "2 idle\n")
            yield slurm
            slurm("scancel", "--me")  # what a failed test left would outlive the daemons
            eventually(slurm.is_idle)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def configure(trial, *lines):
    """The example's file, and a user's own beside it."""
    (trial.folder / "dask").mkdir()
    shutil.copy(ROOT / "deploy/slurm/jobqueue.yaml", trial.folder / "dask")
    settings = ", ".join(["cores: 1", "processes: 1", "memory: 1GB", *lines])
    (trial.folder / "dask/mine.yaml").write_text(f"jobqueue: {{slurm: {{{settings}}}}}")


def test_an_allocation_stops_before_its_wall_time_and_a_requeue_resumes_it(slurm, trial, hosts):
    trial.shut_gate()
    size = "--cpus-per-task=1", "--mem-per-cpu=1G", "--output=job.log", "--parsable"
    script = ROOT / "deploy/slurm/knndist.sbatch"
    job = trial.ended(trial.start(*slurm.login, "sbatch", *size, script, *trial.job)).strip()
    log = trial.folder / "job.log"
    eventually(lambda: len(trial.held()) == 2 or slurm.is_idle())
    eventually(lambda: "Workers: 2, with 2 threads" in log.read_text() or slurm.is_idle())
    assert "ssh -N -L 8787:127.0.0.1:8787" in trial.status()["dashboard"]
    assert {ip for ip, _ in trial.listening(hosts)} == {"127.0.0.1", "10.77.0.2", "10.77.0.3"}
    assert trial.exposed_keys() == []

    slurm("scancel", "--batch", "--signal=USR1", job)
    eventually(lambda: slurm.jobs("pending") == [job] or slurm.is_idle())
    assert "error: interrupted by SIGTERM" in log.read_text()
    assert (trial.status()["state"], trial.status()["slurm_job"]) == ("stopped", job)
    assert trial.processes() == []

    trial.open_gate()
    # It would wait two minutes. A node refuses a job in the very second that it last ended.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    eventually(slurm.is_idle)
    assert job in slurm.jobs("completed"), log.read_text() + slurm("scontrol", "show", "job")
    assert trial.has_local_bits()


def test_jobs_that_end_are_replaced_and_kill_9_leaves_none_in_the_queue(slurm, trial, hosts):
    configure(trial, "job-extra-directives: [--exclusive, --mem-per-cpu=1G]")  # One has to wait.
    flags = "--cluster=slurm", "--workers=3"
    process = trial.start_held(*flags, on=slurm.login, workers=2)
    eventually(lambda: "Workers: 2" in process.log.read_text(), process)
    sockets = trial.listening(hosts)
    assert sum(ip == "127.0.0.1" for ip, _ in sockets) == 3  # HTTP: the scheduler's, each worker's
    assert len({port for ip, port in sockets if ip != "127.0.0.1"}) == 5  # TLS: and each nanny's
    assert trial.exposed_keys() == []
    slurm("scancel", *slurm.jobs("pending"))
    eventually(lambda: "takes its place" in process.log.read_text(), process)
    assert len(slurm.jobs("pending")) == 1

    process.kill()
    eventually(lambda: slurm.is_idle() and not trial.processes())
    assert trial.exposed_keys() == []

    trial.open_gate()
    trial.ended(trial.start(*slurm.login, "knndist", *trial.job, "--cluster=slurm"))
    assert trial.has_local_bits()
    eventually(slurm.is_idle)


def test_jobs_that_cannot_start_a_worker_are_not_waited_for(slurm, trial):
    configure(trial, "python: /no/python")
    log = trial.ended(trial.start(*slurm.login, "knndist", *trial.job, "--cluster=slurm"), 1)
    job = re.search(r"error: Slurm job (\d+) ended before its workers joined", log)[1]
    assert "/no/python" in (trial.folder / f"logs/dask-worker-{job}.err").read_text()
