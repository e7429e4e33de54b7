import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
