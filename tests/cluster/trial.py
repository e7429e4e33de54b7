"""One test's job, and every process that is started for it."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from knndist.cluster.status import status_of
from tests.support.runs import bits

ROOT = Path(__file__).parents[2]
WATCHERS = Path(__file__).with_name("watchers")
PATIENCE = 180
"""Only so that a broken test ends."""


def eventually(condition, process=None, pause=0.03):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert process is None or process.poll() is None, process.log.read_text()
        assert time.monotonic() < deadline, process and process.log.read_text()
        time.sleep(pause)
    return found


class Trial:
    def __init__(self, folder, stores, local_bits):
        self.folder, self.local_bits = folder, local_bits
        self.run, self.watched, self.temporary = (folder / n for n in ("run", "watched", "tmp"))
        self.watched.mkdir()
        self.temporary.mkdir()
        self.job = ["classify", *map(str, stores), f"--out={self.run}", "--test-chunk=30"]
        self.environment = os.environ | {
            "WATCHED": str(self.watched),
            "TMPDIR": str(self.temporary),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": f"{WATCHERS}:{ROOT}",
            "DASK_CONFIG": str(folder / "dask"),
            "DASK_DISTRIBUTED__WORKER__PRELOAD": "['gate']",
        }
        self._started = []

    def start(self, *command, **environment):
        log = self.folder / f"{len(self._started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment | environment,
                stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0,
            )  # fmt: skip
        process.log = log
        self._started.append(process)
        return process

    def start_held(self, *flags, on=(), workers=1):
        """Returns when the job has saved a chunk, and this many workers are stuck in a task."""
        self.shut_gate()
        process = self.start(*on, "knndist", *self.job, *flags)
        eventually(lambda: len(self.held()) >= workers, process)
        return process

    def shut_gate(self):
        (self.watched / "gate").touch()

    def open_gate(self):
        (self.watched / "gate").unlink()

    def seen(self, kind):
        return sorted(path.name.partition("-")[2] for path in self.watched.glob(f"{kind}-*"))

    def held(self):
        return [int(pid) for pid in self.seen("held")]

    def ended(self, process, status=0):
        assert process.wait(PATIENCE) == status, process.log.read_text()
        return process.log.read_text()

    def status(self):
        return status_of(str(self.run))

    def has_local_bits(self):
        return self.status()["state"] == "finished" and bits(self.run) == self.local_bits

    def processes(self):
        """Orphans too: they still have this trial's environment."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("WATCHED") == str(self.watched):
                    found.append(process)
        return found

    def listening(self, hosts=((),)):
        """Each (address, port) of these hosts. Slurm's `srun` has ports and guards of its own."""
        ours, found = {f"pid={process.pid}," for process in self.processes()}, set()
        for host in hosts:
            for line in subprocess.check_output([*host, "ss", "-Htulpn"], text=True).splitlines():
                if any(pid in line for pid in ours) and '"srun"' not in line:
                    address, _, port = line.split()[4].rpartition(":")
                    found.add((address, int(port)))
        return found

    def exposed_keys(self):
        """In files, and in command lines, which every user can read."""
        texts = {}
        for path in self.folder.rglob("*"):
            with suppress(OSError):
                texts[path] = path.read_bytes()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                texts[process] = str(process.cmdline()).encode()
        return [place for place, text in texts.items() if b"PRIVATE KEY" in text]

    def end_processes(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.wait()
