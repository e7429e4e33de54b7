"""Azure Blob Storage, on the emulator Azurite."""

import base64
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest

import knndist
from knndist.storage import files, object_stores
from tests.support.faults import daily_job, partitioned_job, write_tables
from tests.support.s3 import free_ports

pytestmark = pytest.mark.slow

KEY = base64.b64encode(b"not-for-any-log").decode()


def connection(port, key=KEY):
    endpoint = f"BlobEndpoint=http://127.0.0.1:{port}/account"
    return f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={key};{endpoint};"


@pytest.fixture(scope="module")
def port(lacking):
    if not shutil.which("azurite-blob"):
        lacking("Azurite is not on the PATH; .ci/install puts it in .ci/tools/bin")
    import adlfs

    (port,) = free_ports(1)
    flags = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent"
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags.split()]
    server = subprocess.Popen(command, env=os.environ | {"AZURITE_ACCOUNTS": f"account:{KEY}"})
    try:
        for _ in range(600):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        adlfs.AzureBlobFileSystem(connection_string=connection(port)).mkdir("box")
        yield port
    finally:
        server.kill()
        server.wait()


@pytest.fixture(autouse=True)
def credentials(port, monkeypatch):
    import adlfs

    adlfs.AzureBlobFileSystem.clear_instance_cache()
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection(port))


def test_appends_a_model_and_a_run_give_the_same_bits(tmp_path):
    write_tables(tmp_path)
    for name in ("train.csv", "test.csv"):
        files.write(f"az://box/sets/{name}", (tmp_path / name).read_bytes())
    assert daily_job("az://box/sets", "az://box/daily") == daily_job(tmp_path, tmp_path)
    assert partitioned_job(tmp_path, "az://box") == partitioned_job(tmp_path, tmp_path)


def test_a_file_is_moved_only_when_its_copy_has_ended(monkeypatch):
    states, real = ["pending", "pending"], object_stores._azure_copy_status

    def status(*arguments):
        assert files.exists("az://box/old")
        return states.pop() if states else real(*arguments)

    files.write("az://box/old", b"content")
    monkeypatch.setattr(object_stores, "_azure_copy_status", status)
    files.move("az://box/old", "az://box/new")
    assert (states, files.read("az://box/old"), files.read("az://box/new", -4)) == (
        [],
        None,
        b"tent",
    )


def test_a_wrong_key_or_container_is_refused_at_once(port, monkeypatch):
    with pytest.raises(knndist.InputError, match="there is no bucket az://misspelled"):
        files.read("az://misspelled/file")
    import adlfs

    adlfs.AzureBlobFileSystem.clear_instance_cache()
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection(port, "d3Jvbmc="))
    with pytest.raises(knndist.InputError, match="access is refused"):
        knndist.run(knndist.Job(train="az://box/sets/train.csv", out="az://box/refused"))
