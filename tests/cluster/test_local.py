"""A local run is closed to others, says how it is doing, and stops cleanly."""

import json
import os
import re
import signal
import socket
import ssl
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from itertools import product
from urllib.parse import urlsplit

import dask
import psutil
import pytest
from distributed import Security

from knndist.cluster.settings import temporary_tls
from tests.cluster.trial import eventually

RESUME = "The same command goes on from the last checkpoint."


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("GET", path)
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def is_a_site_with_no_pages(port):
    with suppress(OSError, HTTPException):
        return json.loads(get(port, "/sitemap.json")[1]) == {"paths": ["/sitemap.json"]}
    return False


def first_answer(port, context):
    """A stranger trusts anyone, so that a refusal can only be the server's."""
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection(("127.0.0.1", port), timeout=120)
    with context.wrap_socket(plain, suppress_ragged_eofs=False) as connection:
        return connection.recv(1)


def test_one_worker_has_only_read_only_pages_and_stops_on_ctrl_c(trial, cli):
    process = trial.start_held("--workers=1", "--dashboard=0")
    url = urlsplit(cli("status", "run", "--json").json["dashboard"].split()[0])
    page, secret = url.port, url.path.split("/")[1]
    ((address, pageless),) = trial.listening() - {("127.0.0.1", page)}
    assert address == "127.0.0.1"
    assert is_a_site_with_no_pages(pageless)
    assert "embed_items" in get(page, url.path)[1]
    assert get(page, "/status") == (404, "")
    written = [path for path in trial.folder.rglob("*") if path.is_file()]
    assert not any(secret.encode() in path.read_bytes() for path in written)
    for acting in ("/hardware", "/api/v1/retire_workers", f"/proxy/{page}/127.0.0.1/status"):
        assert get(page, f"/{secret}{acting}")[0] == 404

    eventually(lambda: trial.status().get("rows_done"), process)
    seen = cli("status", "run", "--json").json
    assert (seen["state"], seen["stage"], seen["pid"]) == ("running", "search", process.pid)
    assert 0 < seen["rows_done"] < seen["rows"] == 480

    os.killpg(process.pid, signal.SIGINT)
    assert trial.ended(process, 1).endswith(f"error: interrupted by Ctrl-C. {RESUME}\n")
    assert (trial.processes(), list(trial.temporary.iterdir())) == ([], [])
    assert re.search(r"State +stopped\nReason +Ctrl-C\n", cli("status", "run").stdout)

    trial.open_gate()
    log = trial.ended(trial.start("knndist", *trial.job, "--performance-report=report.html"))
    stamp = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
    assert re.search(rf"{stamp} search: 100%, 480 of 480 rows done, .* pairs/s, .* left", log)
    assert trial.has_local_bits()
    report = (trial.folder / "report.html").read_text()
    assert "Dask Performance Report" in report
    assert not re.search(r"<(script|link)[^>]*(src|href)=\"https?:", report)


def test_a_killed_worker_is_replaced_and_strangers_are_refused(trial):
    process = trial.start_held("--workers=2", "--threads=1", "--dashboard=off", workers=2)
    assert {address for address, _ in trial.listening()} == {"127.0.0.1"}
    assert trial.exposed_keys() == []
    for_work = [port for _, port in trial.listening() if not is_a_site_with_no_pages(port)]
    assert len(for_work) == 3
    with dask.config.set(temporary_tls()):
        another_runs = Security().get_connection_args("client")["ssl_context"]
    for port, context in product(for_work, [ssl.create_default_context(), another_runs]):
        with pytest.raises((ssl.SSLError, ConnectionResetError)):
            first_answer(port, context)

    os.kill(trial.held()[0], signal.SIGKILL)
    eventually(lambda: len(trial.held()) == 3 and "has left" in process.log.read_text(), process)
    trial.open_gate()
    trial.ended(process)
    assert trial.has_local_bits()
    assert trial.processes() == []


def test_sigterm_and_then_kill_9_leave_nothing_behind_and_lose_nothing(trial, monkeypatch):
    flags = "--workers=2", "--threads=1", "--dashboard=off"
    process = trial.start_held(*flags, workers=2)
    process.terminate()
    assert trial.ended(process, 1).endswith(f"error: interrupted by SIGTERM. {RESUME}\n")
    assert (trial.processes(), list(trial.temporary.iterdir())) == ([], [])
    assert (trial.status()["state"], trial.status()["has_result"]) == ("stopped", False)

    process = trial.start_held(*flags, workers=4)
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert trial.status()["state"] == "dead"  # silence is all that another host can go by
    process.kill()
    eventually(lambda: not trial.processes())
    assert trial.exposed_keys() == []
    assert (trial.status()["state"], trial.status()["has_result"]) == ("dead", False)

    trial.open_gate()
    trial.ended(trial.start("knndist", *trial.job, *flags))
    assert trial.has_local_bits()
    assert json.loads((trial.run / "metrics.json").read_text())["chunks_reused"] > 0


def test_a_task_that_kills_every_worker_is_named(trial):
    process, killed = trial.start_held("--workers=2", "--threads=1", "--dashboard=off"), set()

    def kill_the_held():
        for worker in trial.processes():
            if worker.pid in set(trial.held()) - killed:
                killed.add(worker.pid)
                worker.kill()
        return process.poll() is not None

    eventually(kill_the_held)
    assert re.search(r"error: 4 workers in turn died while running \w+", trial.ended(process, 1))
    assert trial.status()["state"] == "failed"
    assert trial.processes() == []


def test_a_frozen_worker_is_named_and_its_tasks_move(trial):
    trial.environment["DASK_KNNDIST__WORKER_TIMEOUT"] = "4s"
    process = trial.start_held("--workers=2", "--threads=1", "--dashboard=off", workers=2)
    frozen = psutil.Process(trial.held()[0])
    ports = {one.laddr.port for one in frozen.net_connections() if one.status == "LISTEN"}
    frozen.suspend()
    trial.open_gate()
    named = re.findall(r"Worker tls://127.0.0.1:(\d+) has not answered", trial.ended(process))
    assert ports & set(map(int, named))
    assert trial.has_local_bits()
    assert trial.processes() == []


def test_a_run_needs_no_signal_that_windows_lacks(trial):
    script = """
import signal
kept = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}
for name in {name for name in dir(signal) if name.startswith("SIG")} - kept:
    delattr(signal, name)
from knndist.cli import main
main()"""
    trial.ended(trial.start("python", "-c", script, *trial.job, "--workers=1", "--dashboard=off"))
    assert trial.has_local_bits()
