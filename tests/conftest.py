import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.ingesting", "tests.support.featuring"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def lacking():
    """Skips a test that lacks its data or service. CI must have them all, so there it fails."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def public_data(lacking):
    folder = os.environ.get("KNNDIST_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        lacking("set KNNDIST_TEST_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in tmp_path, and checks its exit status. `.json` is what it printed."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "knndist", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        done.json = json.loads(done.stdout) if "--json" in arguments and not status else None
        return done

    return run


@pytest.fixture(scope="session")
def local_cluster():
    """Two real worker processes, as a user would start them."""
    from distributed import LocalCluster

    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster
