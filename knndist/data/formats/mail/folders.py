"""Choosing which files are documents, and labeling each by its folder or mbox."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from knndist.data.archives import READ_ERRORS, File, unpacked
from knndist.data.formats.mail import messages
from knndist.errors import InputError, quoted_list

Path = tuple[str, ...]

_JUNK = re.compile(
    r"\..*|__MACOSX|cmds|thumbs\.db|desktop\.ini|table_of_contents|.*\.msf"
    r"|dovecot[-.].*|subscriptions|maildir(folder|size)"
    r"|(readme|licen[cs]e|source)(\.(txt|md|html))?",
    re.IGNORECASE,
)
_MBOX = re.compile(r"\.(mbox|mbx)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_ENDINGS = re.compile(r"(\.(mbox|mbx|txt))?(\.(gz|bz2|xz))?$", re.IGNORECASE)
_TRAIN_FOLDER = re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])", re.IGNORECASE)
_TEST_FOLDER = re.compile(
    r"(?<![a-z])(test(ing)?|e?val(id|idation)?|dev)(set|data)?(?![a-z])", re.IGNORECASE
)
_IN_MAILDIR = {"cur", "new", "tmp"}


def is_junk(path: Path) -> bool:
    """Return whether a file is hidden, or is a system's or a mail program's own.

    Files in a Maildir's hidden subfolders, such as `.Junk/cur`, are mail.
    """
    *folders, name = path
    if folders[-1:] in (["cur"], ["new"]):
        folders = folders[:-2]
    hidden = any(folder.startswith(".") or folder == "__MACOSX" for folder in folders)
    return hidden or bool(_JUNK.fullmatch(name))


def labeled(files: Iterable[File], source: str) -> list[tuple[File, str]]:
    """Return each document with its label: its folder at the first level that has several."""
    placed = _resolve_maildirs([file for file in files if not is_junk(file.path)])
    root: Path = ()
    while True:
        branches = [_class_folder(file, folder, root) for file, folder in placed]
        names = sorted(set(branches) - {""})
        if len(names) != 1:
            break
        root += (names[0],)
    if not names and (depth := _depth_of_empty_class(source, root)) is not None:
        root, names = root[:depth], [root[depth]]
        branches = [_class_folder(file, folder, root) for file, folder in placed]
    _refuse_train_test_split(names, "/".join([source.rstrip("/"), *root]))
    classes = {name: _ENDINGS.sub("", name, count=1) or name for name in ["", *names]}
    return [(file, classes[branch]) for (file, _), branch in zip(placed, branches, strict=True)]


def _depth_of_empty_class(source: str, root: Path) -> int | None:
    """Return the first level of `root` that also has an empty folder or Maildir, if any.

    A night's corrections may hold one mail in ham/, and none in spam/. Only local folders count.
    """
    for depth, name in enumerate(root):
        parent = "/".join([source, *root[:depth]])
        for other in _visible_entries(parent) - {name} - _IN_MAILDIR:
            inside = _visible_entries(f"{parent}/{other}")
            if os.path.isdir(f"{parent}/{other}") and (not inside or "cur" in inside):  # noqa: PTH112
                return depth
    return None


def _visible_entries(folder: str) -> set[str]:
    _, folders, files = next(os.walk(folder), ("", [], []))
    return {name for name in (*folders, *files) if not name.startswith(".")}


def _class_folder(file: File, folder: Path, root: Path) -> str:
    """Return the name of the folder or mbox directly in `root` that holds this file, or ""."""
    if folder[: len(root)] != root:
        return ""
    if len(folder) > len(root):
        return folder[len(root)]
    return file.path[-1] if folder == file.path[:-1] and is_mbox(file) else ""


def is_mbox(file: File) -> bool:
    """Return whether a file is named as an mbox, or holds at least two mails."""
    if _MBOX.search(file.path[-1]):
        return True
    with suppress(*READ_ERRORS), unpacked(file) as content:
        return len(list(islice(messages.split_mbox(content), 2))) == 2
    return False


def _resolve_maildirs(files: list[File]) -> list[tuple[File, Path]]:
    """Pair each file with its folder, which for mail in a Maildir is the Maildir itself."""
    subfolders: dict[Path, set[str]] = defaultdict(set)
    for folder in {file.path[:-1] for file in files}:
        for depth, name in enumerate(folder):
            if not name.startswith("."):
                subfolders[folder[:depth]].add(name)
    maildirs = {
        folder
        for folder, names in subfolders.items()
        if "cur" in names or ("new" in names and names <= _IN_MAILDIR)
    }
    placed = []
    for file in files:
        folder = file.path[:-1]
        if folder[-1:] in (("cur",), ("new",)) and folder[:-1] in maildirs:
            is_subfolder = folder[-2:-1] and folder[-2].startswith(".") and folder[:-2] in maildirs
            placed.append((file, folder[: -2 if is_subfolder else -1]))
        elif folder[-1:] != ("tmp",) or folder[:-1] not in maildirs:  # Mail in tmp is incomplete.
            placed.append((file, folder))
    return placed


def _refuse_train_test_split(names: list[str], place: str) -> None:
    """Refuse folders named like `train` and `test`, which are not classes."""
    training = [name for name in names if _TRAIN_FOLDER.search(name)]
    other = [name for name in names if _TEST_FOLDER.search(name) and name not in training]
    if training and other:
        raise InputError(
            f"{place} holds {quoted_list(names)}, which are parts of a data set, not classes. "
            f"Give {place}/{training[0]} as TRAIN and {place}/{other[0]} as TEST."
        )
