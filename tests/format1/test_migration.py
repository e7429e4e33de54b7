"""A folder in format 1 survives a copy or a chmod, and still notices an edit."""

import os
import shutil
from pathlib import Path

import pytest

import knndist
from tests.format1.test_format1 import HERE, answers, job_of, stored  # noqa: F401


@pytest.mark.parametrize(
    ("run", "source"), [("mail", "mail-train"), ("neighbors", "long-test.zarr")]
)
def test_copies_search_nothing_and_an_edit_is_noticed(run, source):
    expected, paths = (
        answers(run),
        sorted(path for path in Path(source).rglob("*") if path.is_file()),
    )
    shutil.copytree(run, "copy", copy_function=shutil.copyfile)
    job = job_of(run, f"out={HERE}/copy")
    for change in (lambda path: path.chmod(0o600), Path.touch):
        for path in paths:
            change(path)
        assert knndist.run(job)["chunks_searched"] == 0
        assert answers("copy") == expected

    edited, before = paths[0], paths[0].stat()
    edited.write_bytes(edited.read_bytes().replace(b"e", b"x"))
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(knndist.InputError, match="the training set has changed"):
        knndist.run(job)
