"""Telling documents from tables, for sources whose suffix does not say which they are."""

import csv
import re
from collections import Counter
from itertools import islice

from knndist.data import sources
from knndist.data.archives import READ_ERRORS, File, file_behind, is_archive, stored_files, unpacked
from knndist.data.formats import registry
from knndist.data.formats.mail import messages
from knndist.data.formats.mail.folders import is_junk

_NUMBER = re.compile(r"[-+.,:\deE]*\d")


def holds_documents(source: str) -> bool:
    """Return whether most of a source's first files are documents rather than tables."""
    files = (file for file in stored_files(file_behind(source)) if not is_junk(file.path))
    answers = [_is_document(file) for file in islice(files, 15)]
    return 2 * sum(answers) > len(answers)


def is_named_as_data(name: str) -> bool:
    """Return whether a file's suffix is one of tables or arrays."""
    entry = registry.by_name(name)
    if isinstance(entry, registry.RowFormat):
        return entry.read is not registry.read_documents
    return entry is not None or sources.suffix(name) in (".dat", ".data", ".json")


def _is_document(file: File) -> bool:
    """Judge one file by its name, and otherwise by its first lines."""
    name = file.path[-1]
    if is_named_as_data(name):
        return False
    if is_archive(name) or registry.by_name(name):
        return True
    try:
        with unpacked(file) as content:
            start = content.read(2**16)
    except READ_ERRORS:
        return False
    if messages.is_binary(start):
        return False
    start = start.translate(None, b"\0\xfe\xff")  # This makes UTF-16 look like ASCII.
    lines = [line.decode("latin-1") for line in start.splitlines() if line.strip()]
    return messages.has_headers(b"\n".join(start.splitlines())) or not _is_table(lines[:200])


def _is_table(lines: list[str]) -> bool:
    """Return whether the lines are mostly numbers, or mostly have the same number of fields."""
    if not lines or any(line.lower().startswith("@attribute") for line in lines):
        return True
    cells = re.split(r"[\s,;|]+", " ".join(lines))
    if 2 * sum(bool(_NUMBER.fullmatch(cell[:32])) for cell in cells) > len(cells):
        return True
    for separator in ",;\t| ":
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
        widths = [len(row) for row in rows][min(len(lines) // 3, 2) :]  # Skip any title.
        ((width, alike),) = Counter(widths).most_common(1)
        if width > 1 and alike > 1 and alike >= len(widths) - len(widths) // 8:
            return True
    return False
