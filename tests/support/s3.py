"""A real S3 server on loopback: SeaweedFS."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

KEY, SECRET = "knndist-test", "not-for-any-log"
BUCKET = "bucket"
_SERVICES = ("master", "volume", "filer", "s3")


class Server:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.electionTimeout": "500ms",
            "volume.max": 100,
            "filer.localSocket": f"{self._folder}/filer.sock",
            "s3.localSocket": f"{self._folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=os.environ | self.environment, stdout=log, stderr=log
            )

    def kill(self):
        self._process.kill()
        self._process.wait()
        for service in _SERVICES:
            port = self._ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def ready(self):
        """Waits until the bucket takes a file, and gives a file system for the test's own use."""
        from s3fs import S3FileSystem

        client = S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            client_kwargs={"region_name": "us-east-1"},
            config_kwargs={"retries": {"max_attempts": 8, "mode": "standard"}},
            use_listings_cache=False,
        )
        for _ in range(600):
            assert self._process.poll() is None, (self._folder / "log").read_text()
            with suppress(Exception):
                client.makedirs(BUCKET, exist_ok=True)
                client.pipe_file(f"{BUCKET}/ready", b"yes")
                return client
            time.sleep(0.1)
        raise TimeoutError((self._folder / "log").read_text())


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]
