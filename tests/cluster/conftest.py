import os
import shutil
import subprocess
import uuid

import pytest

import knndist
from tests.cluster.trial import Trial
from tests.support.runs import bits, write_sets


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    write_sets(folder, train_rows=900, test_rows=480)
    return folder / "train.zarr", folder / "test.zarr"


@pytest.fixture(scope="session")
def local_bits(stores):
    train, test = map(str, stores)
    return bits(knndist.run(knndist.Job(train=train, test=test, out=f"{train}-run")).out)


@pytest.fixture
def trial(tmp_path, stores, local_bits, lacking):
    if not shutil.which("ss"):
        lacking("install iproute2")
    trial = Trial(tmp_path, stores, local_bits)
    yield trial
    trial.end_processes()
    assert trial.seen("stray") == []


@pytest.fixture(scope="session")
def hosts(lacking):
    """Three network namespaces on one bridge, with no route out. Each is a command's prefix."""
    if os.geteuid() or not shutil.which("ip"):
        lacking("network namespaces need root and iproute2")
    names = [f"knndist-{uuid.uuid4().hex[:8]}" for _ in range(3)]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    try:
        for number, name in enumerate(names):
            ip(f"netns add {name}")
            if number:
                ip(f"-n {names[0]} link add port{number} type veth peer name net netns {name}")
                ip(f"-n {names[0]} link set port{number} master net up")
            else:
                ip(f"-n {name} link add net address 02:00:00:00:00:01 type bridge")
            ip(f"-n {name} address add 10.77.0.{number + 1}/24 dev net")
            ip(f"-n {name} link set net up")
            ip(f"-n {name} link set lo up")
        # `ip netns exec` would hide /sys/fs/cgroup, which Slurm looks at.
        yield [["nsenter", f"--net=/run/netns/{name}"] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])
