"""JSON Lines: one object a line, parsed by pyarrow a block at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow.json import ParseOptions, ReadOptions, read_json

from knndist.data.formats import lines
from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.arrow import Where, arrow_table
from knndist.data.formats.table.cells import EXACT_INTEGERS
from knndist.data.formats.table.reader import read_table
from knndist.data.formats.table.table_file import TableFile, as_matrix
from knndist.errors import InputError

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+")|\bNaN\b')


def read(urls: Sequence[str], request: Request) -> Batches:
    """Read JSON Lines files as one table. The field `b` of an object `a` is the column `a.b`."""
    return read_table(urls, _open_table, request)


@contextmanager
def _open_table(url: str, request: Request) -> Iterator[TableFile | None]:
    with closing(lines.blocks(url, request.job.input.encoding)) as blocks:
        parsed = (_parse(block, url) for block in blocks if not block.text.isspace())
        if (first := next(parsed, None)) is None:
            yield None
            return
        names = first[0].schema.names
        batches = (
            (_with_columns(batch, names, where), where) for batch, where in chain([first], parsed)
        )
        yield arrow_table(url, first[0][:1], lambda _: batches, request)


def _parse(block: LineBlock, url: str) -> tuple[pa.RecordBatch, Where]:
    """Parse one block, with types of its own: a later block may hold 1.5 where this one has 1."""
    if b"NaN" in block.text:  # Python writes this for a missing number, and Arrow refuses it.
        text = _STRING_OR_NAN.sub(lambda found: found[1] or b"null", block.text)
        block = LineBlock(text, block.first)
    options = ReadOptions(use_threads=False, block_size=len(block.text) + 1)
    try:
        table = read_json(pa.BufferReader(block.text), options)
        # Arrow converts strings that look like dates, which would change such ids and labels.
        as_written = pa.schema(map(_without_times, table.schema))
        if as_written != table.schema:
            table = read_json(pa.BufferReader(block.text), options, ParseOptions(as_written))
    except pa.ArrowException as error:
        raise _syntax_error(block, url, error) from None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    if not table.num_columns:
        raise InputError(f"{_where(block, url, 0)}: the object has no fields. Remove the line.")
    batch = table.combine_chunks().to_batches()[0]
    _refuse_rounded_integers(batch, block, url)
    return batch, partial(_where, block, url)


def _without_times(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_without_times, field.type)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _refuse_rounded_integers(batch: pa.RecordBatch, block: LineBlock, url: str) -> None:
    """Refuse an integer that Arrow rounded, as it does beyond int64 and in a field with floats."""
    floats = batch.select([i for i, kind in enumerate(batch.schema.types) if kind == pa.float64()])
    large = set(np.nonzero(np.abs(as_matrix(floats)) >= EXACT_INTEGERS)[0].tolist())
    for row, (line, text) in enumerate(_records(block) if large else ()):
        if row not in large:
            continue
        record = json.loads(text)
        for name in floats.schema.names:
            value = record
            for key in [name] if name in record else name.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, int) and value != float(value):
                raise InputError(
                    f"{url}, line {line}: {value} in the field {name!r} has more digits than "
                    "float64 holds. Write the field's values as strings."
                )


def _with_columns(batch: pa.RecordBatch, names: list[str], where: Where) -> pa.RecordBatch:
    """Give a block the first block's columns. A field that it lacks is missing in every row."""
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name in sorted(present.keys() - set(names)):
        if present[name].null_count < len(batch):
            row = present[name].is_valid().to_pylist().index(True)
            raise InputError(
                f"{where(row)}: the field {name!r} is not in the file's first lines. "
                "Add it to the first line, where it may be null."
            )
    return pa.RecordBatch.from_arrays([present.get(n, pa.nulls(len(batch))) for n in names], names)


def _syntax_error(block: LineBlock, url: str, error: pa.ArrowException) -> InputError:
    """Explain a failure of Arrow's. Python's parser finds the line, if one is not an object."""
    advice = "Write one JSON object a line, with one type of value in each field."
    for line, text in _records(block):
        try:
            cause = "" if isinstance(json.loads(text), dict) else "this is not an object"
        except ValueError as invalid:
            cause = f"this is not valid JSON ({getattr(invalid, 'msg', invalid)})"
        if cause:
            return InputError(f"{url}, line {line}: {cause}. {advice}")
    cause, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
    where = _where(block, url, int(row)) if row.isdecimal() else f"{url}, from line {block.first}"
    return InputError(f"{where}: {cause.rstrip('.')}. {advice}")


def _records(block: LineBlock) -> list[tuple[int, bytes]]:
    return [(line, text) for line, text in block.numbered() if text.strip()]


def _where(block: LineBlock, url: str, row: int) -> str:
    return f"{url}, line {_records(block)[: row + 1][-1][0]}"
