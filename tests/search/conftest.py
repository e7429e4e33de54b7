import pytest

from knndist.search.filters import backends


@pytest.fixture(params=backends.available())
def kernel(request, monkeypatch):
    monkeypatch.setenv("KNNDIST_KERNEL", request.param)
    return request.param
