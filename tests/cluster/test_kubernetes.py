"""The manifest fits its schemas, and its own commands and keys run a job across test hosts."""

import base64
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from knndist.search.filters import backends as kernels
from tests.cluster.trial import ROOT, eventually

FOLDER = ROOT / "deploy/kubernetes"
JOB, DASK_CLUSTER = yaml.safe_load((FOLDER / "job.yaml").read_text())["items"]
CLUSTER = DASK_CLUSTER["spec"]
PODS = {"job": JOB["spec"]["template"]["spec"]}
PODS |= {role: CLUSTER[role]["spec"] for role in ("scheduler", "worker")}


@pytest.fixture(scope="module")
def secret(lacking):
    if not shutil.which("openssl"):
        lacking("install openssl")
    return yaml.safe_load(subprocess.check_output([FOLDER / "secret.sh", "knndist", "an-id"]))


def operator_crd(lacking):
    found = list(ROOT.glob(".ci/operator/**/crds/daskcluster.yaml"))
    if not found:
        lacking("run .ci/install, which fetches the Dask operator's schema")
    return found[0]


def test_the_manifest_fits_the_operators_schema(lacking):
    (version,) = yaml.load(operator_crd(lacking).read_text(), yaml.CSafeLoader)["spec"]["versions"]
    assert DASK_CLUSTER["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"]).validate(DASK_CLUSTER)


def test_its_parts_fit_kubernetes_own_schemas_with_no_unknown_key(secret):
    parts = [("Pod", pod) for pod in PODS.values()] + [("Service", CLUSTER["scheduler"]["service"])]
    head = {"apiVersion": "v1", "metadata": {"name": "part"}}
    for part in [JOB, secret, *(head | {"kind": kind, "spec": spec} for kind, spec in parts)]:
        kubernetes_validate.validate(part, "1.33", strict=True)
    for pod in PODS.values():
        assert pod["securityContext"]["runAsNonRoot"]
        assert {"secretRef": {"name": secret["metadata"]["name"]}} in pod["containers"][0][
            "envFrom"
        ]


def test_the_image_and_the_scripts_pass_their_linters(lacking):
    if not shutil.which("shellcheck"):
        lacking("install shellcheck")
    scripts = [*FOLDER.glob("*.sh"), ROOT / "deploy/slurm/knndist.sbatch"]
    assert subprocess.run(["shellcheck", *scripts]).returncode == 0
    hadolint = Path(sys.executable).with_name("hadolint")
    assert subprocess.run([hadolint, ROOT / "deploy/Dockerfile"]).returncode == 0


@pytest.fixture
def pod(trial, hosts, secret):
    """Starts a container's command on a test host, with the environment that it would be given."""
    keys = {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}

    def start(role, host, *more, within=(), **environment):
        (container,) = PODS[role]["containers"]
        given = {entry["name"]: entry.get("value") for entry in container["env"]} | {
            "POD_IP": f"10.77.0.{host + 1}",
            "DASK_WORKER_NAME": os.urandom(4).hex(),
            "DASK_SCHEDULER_ADDRESS": "tls://10.77.0.1:8786",
        }
        words = [re.sub(r"\$\((\w+)\)", lambda name: given[name[1]], w) for w in container["args"]]
        words = trial.job + words[4:] if role == "job" else words
        command = *hosts[host], *within, *container["command"], *words, *more
        process = trial.start(*command, **keys | given | environment)
        ready = {"scheduler": "Scheduler at", "worker": "Registered to"}.get(role, "")
        eventually(lambda: ready in process.log.read_text(), process)
        return process

    return start


def http_status(host, path):
    script = f"""from http.client import HTTPConnection
connection = HTTPConnection("127.0.0.1", 8787)
connection.request("GET", "{path}")
print(connection.getresponse().status)"""
    return int(subprocess.check_output([*host, sys.executable, "-c", script]))


@pytest.mark.slow
def test_unlike_workers_join_and_leave_and_the_scheduler_is_killed(trial, pod, hosts, secret):
    if "avx2" not in kernels.available():
        pytest.skip("this CPU has no AVX2")
    trial.shut_gate()
    scheduler, job = pod("scheduler", 0), pod("job", 0)
    first = pod("worker", 1, "--nthreads=1", KNNDIST_KERNEL="avx2")
    eventually(lambda: trial.held() == [first.pid], job)
    scheduler.kill()
    assert "error: the scheduler at tls://10.77.0.1:8786 is gone" in trial.ended(job, 1)
    assert trial.status()["state"] == "failed"
    first.kill()

    job = pod("job", 0)  # The new pod may well start before the scheduler is back.
    eventually(lambda: trial.status()["pid"] == job.pid, job)
    pod("scheduler", 0)
    second = pod("worker", 1, "--nthreads=1", KNNDIST_KERNEL="avx2")
    eventually(lambda: second.pid in trial.held(), job)
    third = pod("worker", 2, KNNDIST_KERNEL="float")
    eventually(lambda: third.pid in trial.held() and trial.status().get("cores") == 5, job)
    assert {ip for ip, port in trial.listening(hosts) if port == 8787} == {"127.0.0.1"}
    token = base64.b64decode(secret["data"]["KNNDIST_DASHBOARD_SECRET"]).decode()
    statuses = [http_status(hosts[0], path) for path in ("/status", "/health", f"/{token}/status")]
    assert statuses == [404, 404, 200]
    second.kill()
    eventually(lambda: "has left" in job.log.read_text(), job)
    trial.open_gate()
    trial.ended(job)
    assert trial.seen("kernel") == ["avx2", "float"]
    assert trial.has_local_bits()


@pytest.mark.slow
def test_a_worker_with_a_disk_of_its_own_is_refused_before_any_work(trial, pod):
    trial.run.mkdir()
    pod("scheduler", 0)
    private = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs none {trial.run} && exec "$@"',
        "sh",
    ]
    pod("worker", 1, within=private)
    log = trial.ended(pod("job", 0), 2)
    assert re.search(rf"error: worker tls://10.77.0.2:\d+ cannot write to {trial.run}", log)
    assert not (trial.run / "neighbors.zarr").exists()
