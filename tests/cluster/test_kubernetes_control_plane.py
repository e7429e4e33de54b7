"""submit.sh against a real API server and controllers. The test plays the kubelet's part."""

import json
import shutil
import subprocess

import pytest

from tests.cluster.test_kubernetes import FOLDER, operator_crd
from tests.cluster.trial import eventually

pytestmark = pytest.mark.slow

KUBECONFIG = """
clusters:
  - {name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}
users: [{name: test, user: {token: dummy}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
"""
API_SERVER = """kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=.
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
    --service-cluster-ip-range=10.77.1.0/24 --token-auth-file=tokens.csv
    --service-account-key-file=key --service-account-signing-key-file=key
    --service-account-issuer=https://127.0.0.1"""
CONTROLLERS = """kube-controller-manager --kubeconfig=config --leader-elect=false --secure-port=0
    --controllers=job,ttl-after-finished,garbagecollector,serviceaccount"""


@pytest.fixture
def run(trial, hosts, lacking):
    """Start the control plane on a test host, and return a function that runs a command there."""
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl"))):
        lacking("run .ci/install, and put .ci/tools/bin on PATH")
    (trial.folder / "config").write_text(KUBECONFIG)
    (trial.folder / "tokens.csv").write_text("dummy,admin,admin,system:masters")

    def run(*command, check=True):
        command = [*hosts[0], "env", "KUBECONFIG=config", *command]
        done = subprocess.run(command, cwd=trial.folder, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    run("openssl", "genrsa", "-out", "key", "2048")
    trial.start(*hosts[0], "etcd", "--unsafe-no-fsync")
    server = trial.start(*hosts[0], *API_SERVER.split())
    eventually(lambda: run("kubectl", "get", "--raw=/readyz", check=False), server, pause=1)
    run("kubectl", "create", "--filename", operator_crd(lacking))
    eventually(lambda: "daskclusters" in run("kubectl", "api-resources"), server, pause=1)
    trial.start(*hosts[0], *CONTROLLERS.split())
    return run


def test_bad_input_frees_the_cluster_and_other_failures_get_a_new_pod(run, trial):
    manifest = (FOLDER / "job.yaml").read_text().replace("Finished: 300", "Finished: 0")
    endings = {"succeeds": 0, "typo": 2, "fails": 1, "evicted": 1}
    for name in endings:
        (trial.folder / "job.yaml").write_text(manifest.replace("&name knndist", f"&name {name}"))
        run(FOLDER / "submit.sh", "job.yaml")

    def pending_pods():
        pods = json.loads(run("kubectl", "get", "pods", "--output=json"))["items"]
        pending = [pod["metadata"] for pod in pods if pod["status"]["phase"] == "Pending"]
        return {pod["labels"]["job-name"]: pod["name"] for pod in pending}

    def names(kind):
        return set(run("kubectl", "get", kind, "--output=jsonpath={..metadata.name}").split())

    eventually(lambda: pending_pods().keys() == endings.keys(), pause=1)
    for name, pod in pending_pods().items():
        container = {"name": "job", "state": {"terminated": {"exitCode": endings[name]}}}
        status = {"phase": "Failed" if endings[name] else "Succeeded"}
        status["containerStatuses"] = [container]
        if name == "evicted":
            status["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
        patch = json.dumps({"status": status})
        run("kubectl", "patch", "pod", pod, "--subresource=status", "--type=merge", "-p", patch)

    eventually(lambda: pending_pods().keys() == {"fails", "evicted"}, pause=1)
    eventually(lambda: names("daskclusters") == {"fails", "evicted"}, pause=1)
    eventually(lambda: names("secrets") == {"fails-tls", "evicted-tls"}, pause=1)
    assert run("kubectl", "get", "job", "fails", "--output=jsonpath={.status.failed}") == "1"
    assert run("kubectl", "get", "job", "evicted", "--output=jsonpath={.status.failed}") == ""
