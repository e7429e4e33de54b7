"""Takes dashboard.png during a real run, on random rows: python docs/images/make_dashboard.py"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr
from PIL import Image
from playwright.sync_api import sync_playwright

from knndist.cluster.status import status_of

PICTURE = Path(__file__).with_name("dashboard.png")


def photograph(link: str) -> None:
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here]
        )
        page = browser.new_page(viewport={"width": 1200, "height": 640})
        page.goto(link)
        page.wait_for_timeout(15_000)
        page.screenshot(path=PICTURE)
    Image.open(PICTURE).convert("RGB").quantize(64).save(PICTURE, optimize=True)


def main() -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("train", 400_000), ("test", 200_000)):
            store = zarr.create_group(f"{folder}/{name}.zarr")
            store.create_array("X", data=random.random((rows, 128), "f4"), chunks=(25_000, 128))
            store.create_array("y", data=random.integers(0, 10, rows))
        job = "classify train.zarr test.zarr --out run --workers 2 --threads 1 --dashboard 0"
        chunks = "--test-chunk 4000 --train-chunk 50000"
        command = [sys.executable, "-m", "knndist", *job.split(), *chunks.split()]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as run:
            try:
                next(line for line in run.stderr if "Dashboard" in line)
                photograph(status_of(f"{folder}/run")["dashboard"].split()[0])
            finally:
                run.terminate()


if __name__ == "__main__":
    main()
