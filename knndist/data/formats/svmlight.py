"""The svmlight or LIBSVM format: a label, then index:value pairs.

Index i is column i. Files count from 0 or from 1 without saying which, so shifting the indices
could misalign a training file and its test file.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.sparse import csr_array

from knndist.data.formats import lines
from knndist.data.formats.batch import Batch, Batches, Request
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.cells import downcast, number
from knndist.data.schema import ROLE_KEYS, Schema, asked_roles
from knndist.errors import InputError
from knndist.rows.blocks import Array, inexact_error

MAX_COLUMNS = 2**31 - 1

_COMMENT_OR_QID = re.compile(rb"#[^\n]*|\bqid:\d+")
_INTEGER = re.compile(rb"[-+]?\d{1,400}")
_LONG_INTEGER = re.compile(rb"(\d+):([-+]?)0*(\d{16,})(?!\S)")


def read(parts: Sequence[str], request: Request) -> Batches:
    """Read svmlight files as sparse rows. Either all rows have labels or none does."""
    settings = request.job.input
    unusable_keys = [ROLE_KEYS[role] for role in asked_roles(request.job) if role != "label"]
    unusable_keys += [f"input.{key}" for key in ("ignore", "categorical") if getattr(settings, key)]
    if unusable_keys and request.like is None:
        raise InputError(
            f"{request.source} is svmlight, whose columns are all features. "
            f"Remove {unusable_keys[0]}."
        )
    labeled = None
    for url in parts:
        for block in lines.blocks(url, settings.encoding):
            numbers, labels, pairs = _split(block)
            if numbers:
                labeled = any(labels) if labeled is None else labeled
                if any(labels) and not labeled:
                    line = numbers[[bool(label) for label in labels].index(True)]
                    raise InputError(
                        f"{url}, line {line} has a label, but the first lines have none. "
                        "Put labeled lines first."
                    )
                _refuse_multilabel(labels, numbers, url)
                matrix = _to_csr(pairs, numbers, url)
                yield Batch(matrix, {"label": _labels(labels)} if labeled else {}, name=url)
    return Schema(kind="indexed", roles={"label": "label"} if labeled else {})


def _split(block: LineBlock) -> tuple[list[int], list[bytes], list[bytes]]:
    """Return the line number, the label and the pairs of each row."""
    text = block.text.replace(b"\t", b" ")
    if b"#" in text or b"qid:" in text:
        text = _COMMENT_OR_QID.sub(b"", text)
    numbers, labels, pairs = [], [], []
    for line, row in LineBlock(text, block.first).numbered():
        if row := row.strip():
            label, _, rest = row.partition(b" ")
            numbers.append(line)
            labels.append(b"" if b":" in label else label)
            pairs.append(row if b":" in label else rest)
    return numbers, labels, pairs


def _refuse_multilabel(labels: list[bytes], numbers: list[int], url: str) -> None:
    if any(b"," in label for label in set(labels)):
        row = next(row for row, label in enumerate(labels) if b"," in label)
        raise InputError(
            f"{url}, line {numbers[row]}: {labels[row].decode()[:40]!r} is several labels, and "
            "knndist does not read multi-label files. Give each row one label."
        )


def _labels(labels: list[bytes]) -> Array:
    """Return the labels as text, with one spelling for +1, 1 and 1.0."""
    names = {label: label.decode() for label in set(labels)}
    for label, text in names.items():
        if _INTEGER.fullmatch(label):
            names[label] = str(int(label))  # A float would merge large labels.
        elif (value := number(text)) is not None and not text.isalpha():
            names[label] = str(int(value)) if value.is_integer() else str(value)
    return np.array([names[label] for label in labels], np.dtypes.StringDType())


def _to_csr(pairs: list[bytes], numbers: list[int], url: str) -> csr_array:
    """Parse rows of pairs. On an error, bisect them to name the line."""
    try:
        return _parse_pairs(pairs)
    except ValueError as error:
        if len(pairs) == 1:
            advice = (
                "" if isinstance(error, InputError) else ". Write a label, then index:value pairs."
            )
            raise InputError(f"{url}, line {numbers[0]}: {error}{advice}") from None
        half = len(pairs) // 2
        _to_csr(pairs[:half], numbers[:half], url)
        _to_csr(pairs[half:], numbers[half:], url)
        raise


def _parse_pairs(pairs: list[bytes]) -> csr_array:
    """Parse all pairs at once as a CSV file of two columns, or raise ValueError."""
    indptr = np.cumsum([0, *(row.count(b":") for row in pairs)])
    one_a_line = b" ".join([b"0:0", *pairs]).replace(b" ", b"\n")  # Arrow needs one row.
    try:
        table = csv.read_csv(
            pa.BufferReader(one_a_line),
            csv.ReadOptions(column_names=["index", "value"]),
            csv.ParseOptions(delimiter=":", quote_char=False),
            csv.ConvertOptions(
                column_types={"index": pa.int64(), "value": pa.float64()}, null_values=[]
            ),
        ).combine_chunks()
    except pa.ArrowInvalid as error:
        raise ValueError(f"{str(error).rpartition(': ')[2][:60]} is not part of a pair") from None
    indices, values = (np.from_dlpack(column.chunk(0))[1:] for column in table.columns)
    if indices.size and not 0 <= indices.min() <= indices.max() < MAX_COLUMNS:
        raise ValueError(f"an index is not between 0 and {MAX_COLUMNS - 1:,}")
    if not np.isfinite(values).all():
        raise ValueError("a value is NaN or infinite")
    if np.abs(values).max(initial=0) >= 2**53:
        _refuse_rounded_integers(one_a_line)
    matrix = csr_array(
        (downcast(values).copy(), indices.astype(np.int32), indptr.astype(np.int32)),
        shape=(len(pairs), int(indices.max(initial=0)) + 1),
    )
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        raise ValueError("an index occurs twice")
    return matrix


def _refuse_rounded_integers(pairs: bytes) -> None:
    for index, sign, digits in _LONG_INTEGER.findall(pairs):
        if float(digits) != int(digits):
            cell = f"index {index.decode()} has the integer {(sign + digits).decode()}"
            raise inexact_error(cell)
