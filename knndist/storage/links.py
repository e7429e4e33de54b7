"""Shares stored files between folders. They are replaced and never modified, so links are safe."""

from contextlib import suppress
from pathlib import Path

from knndist.config.job import is_local
from knndist.storage import files


def link_store(old: str, new: str) -> None:
    """Give `new` the files of the store at `old`, if there is one."""
    for member in files.contents(old):
        if not member.startswith("pending/"):  # An append that was killed has left those.
            link_or_copy(f"{old}/{member}", f"{new}/{member}")


def link_or_copy(old: str, new: str) -> None:
    """Make a hard link to a file if it exists, or a copy where there are no links."""
    if not files.exists(old):
        return
    files.make_folder(new.rpartition("/")[0])
    if is_local(old):
        with suppress(OSError):
            Path(new).hardlink_to(old)
            return
    (filesystem, source), target = files.locate(old), files.locate(new)[1]
    filesystem.cp_file(source, target)
