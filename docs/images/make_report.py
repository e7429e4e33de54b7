"""Makes report.png, the README's picture: python docs/images/make_report.py. It needs chromium."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

HERE = Path(__file__).resolve().parent
JOB = HERE.parents[1] / "jobs/digits-compare.toml"
SECTIONS = ("k", "models")
"""Those that the picture keeps, below the verdict."""

OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


def knndist(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "knndist", *map(str, arguments)], check=True)


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("Put chromium on the PATH.")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        run = Path(scratch, JOB.stem)
        for command in ("run", "compare", "diagnose"):
            knndist(command, JOB, "--out", run)
        knndist("report", run)
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1140, "height": 800}, device_scale_factor=1.5)
        page.goto((run / "report.html").as_uri())
        others = "section" + "".join(f":not(#{name})" for name in SECTIONS)
        shot = page.screenshot(full_page=True, style=f"{others} {{ display: none }}")
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(HERE / "report.png", optimize=True)


if __name__ == "__main__":
    main()
