"""Answers of S3 and GCS that SeaweedFS cannot give, from a small server on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import numpy as np
import pytest
import zarr

import knndist
from knndist.storage import files, remote

PAGE_KEYS = 3


class Bucket(BaseHTTPRequestHandler):
    """Serves `server.files` as S3 does, unless `server.refusal(request)` gives a status."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        address, held = urlsplit(self.path), self.server.files
        key, query = (
            unquote(address.path).partition("bucket")[2][1:],
            dict(parse_qsl(address.query)),
        )
        if status := self.server.refusal(self):
            return self.answer(status, b"<Error><Code>AccessDenied</Code></Error>")
        if self.command == "POST":
            failure = "<Error><Key>run/kept</Key><Code>AccessDenied</Code></Error>"
            return self.answer(200, f"<DeleteResult>{failure}</DeleteResult>".encode())
        if key:
            return self.answer(200, held[key]) if key in held else self.answer(404)
        prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
        keys = sorted(name for name in held if name.startswith(prefix))
        entries = [
            f"<CommonPrefixes><Prefix>{name[: name.index('/', len(prefix)) + 1]}</Prefix>"
            "</CommonPrefixes>"
            if "delimiter" in query and "/" in name[len(prefix) :]
            else f"<Contents><Key>{name}</Key><Size>{len(held[name])}</Size><ETag>1</ETag>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for name in keys[start : start + PAGE_KEYS]
        ]
        if start + PAGE_KEYS < len(keys):
            entries.append(f"<NextContinuationToken>{start + PAGE_KEYS}</NextContinuationToken>")
            entries.append("<IsTruncated>true</IsTruncated>")
        return self.answer(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())

    do_HEAD = do_POST = do_DELETE = do_GET  # noqa: N815


@pytest.fixture
def server(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x.zarr", data=np.arange(12.0).reshape(6, 2), chunks=(1, 2))
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        stored = (path for path in tmp_path.rglob("*") if path.is_file())
        server.files = {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in stored}
        server.refusal, server.url = lambda _: None, f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        forget_connections()
        yield server
        server.shutdown()
    forget_connections()


def forget_connections():
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    remote._is_public.cache_clear()


def sign_in(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")


def search(tmp_path):
    job = knndist.Job(
        command="search", train="s3://bucket/x.zarr", out=tmp_path / "run", search={"k": 1}
    )
    knndist.run(job)
    return zarr.open_array(tmp_path / "run/neighbors.zarr/indices")[:, 0].tolist()


def test_a_public_bucket_needs_no_credentials(server, tmp_path):
    server.refusal = lambda request: 403 if "Authorization" in request.headers else None
    assert search(tmp_path) == [1, 0, 1, 2, 3, 4]


def test_a_requester_pays_bucket_is_read_once_the_user_agrees(server, tmp_path, monkeypatch):
    sign_in(monkeypatch)
    server.refusal = lambda request: None if "x-amz-request-payer" in request.headers else 403
    with pytest.raises(knndist.InputError, match="FSSPEC_S3_REQUESTER_PAYS=true"):
        search(tmp_path)
    settings = {}
    fsspec.config.set_conf_env(settings, {"FSSPEC_S3_REQUESTER_PAYS": "true"})
    monkeypatch.setitem(fsspec.config.conf, "s3", settings["s3"])
    assert search(tmp_path) == [1, 0, 1, 2, 3, 4]


def test_a_listing_has_every_page_and_no_sibling(server):
    server.files |= {"x.zarr.old/zarr.json": b"", "x.zarr/c/": b""}
    assert list(files.contents("s3://bucket/x.zarr")) == [
        *(f"c/{row}/0" for row in range(6)),
        "zarr.json",
    ]


def test_a_key_that_a_bulk_delete_leaves_is_reported(server, monkeypatch):
    sign_in(monkeypatch)
    server.files = {"run/kept": b"", "run/other": b""}
    server.refusal = lambda request: 403 if request.command == "DELETE" else None
    with pytest.raises(knndist.InputError, match="access is refused"):
        files.remove("s3://bucket/run")


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 403])
def test_gcs_credentials_are_refused_at_once(server, monkeypatch, status):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # That would call Google.
    for protocol in ("gs", "gcs"):
        settings = {"token": "anon", "endpoint_url": server.url, "project": "none"}
        monkeypatch.setitem(fsspec.config.conf, protocol, settings)
    assert fsspec.get_filesystem_class("gs").__name__ == "GCSFileSystem"
    server.refusal = lambda _: status
    with pytest.raises(knndist.InputError, match="access is refused"):
        files.read("gs://bucket/x.zarr/zarr.json")
