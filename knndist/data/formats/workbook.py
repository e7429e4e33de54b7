"""Excel and OpenDocument workbooks. One sheet is turned into CSV, and read by the rules of CSV."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from knndist.data import sources
from knndist.data.archives import member_path
from knndist.data.formats import lines
from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.csv.reader import csv_table
from knndist.data.formats.lines import LineBlock
from knndist.data.formats.table.reader import read_table
from knndist.data.formats.table.table_file import TableFile
from knndist.data.matching import as_text
from knndist.data.schema import find_column
from knndist.errors import InputError, quoted_list

MAX_UNPACKED_BYTES = 256 << 20
"""The limit on a workbook's size, since calamine holds the file and a whole sheet in memory."""


def read(urls: Sequence[str], request: Request) -> Batches:
    """Read one sheet of each workbook, as one table."""
    return read_table(urls, _open_table, request.with_input(separator=","))


@contextmanager
def _open_table(url: str, request: Request) -> Iterator[TableFile | None]:
    settings = request.job.input
    with sources.opened(url) as stream:
        content = io.BytesIO(stream.read(MAX_UNPACKED_BYTES + 1))
    _refuse_too_large(content, url)
    try:
        with CalamineWorkbook.from_filelike(content) as workbook:
            asked = member_path(request.source) or settings.sheet
            name, notes = _choose_sheet(workbook, asked, url)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        raise InputError(
            f"{url} cannot be read as a workbook ({error}). Save it again, without a password."
        ) from None
    blocks = _as_csv(sheet.iter_rows() if sheet.height else (), settings.decimal or ".")
    # The decimal mark is not inferred from the cells that are text, since it would also be applied
    # to those that are numbers.
    file = csv_table(url, blocks, request, infer_decimal=False)
    yield file and replace(file, notes=notes + file.notes)


def _refuse_too_large(content: IO[bytes], url: str) -> None:
    size = content.seek(0, io.SEEK_END)
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(content) as archive:
        size = max(size, sum(member.file_size for member in archive.infolist()))
    content.seek(0)
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{url} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB, and a workbook has to be "
            "read into memory. Save the sheet as CSV, which is streamed."
        )


def _choose_sheet(
    workbook: CalamineWorkbook, asked: str | None, url: str
) -> tuple[str, tuple[str, ...]]:
    """Return the sheet that was asked for, or else the first visible one, with a note on that."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if asked is None and visible:
        note = f"Read the first sheet of {quoted_list(visible)}. input.sheet chooses another."
        return visible[0], (note,) if len(visible) > 1 else ()
    if (position := find_column(asked or "first", names)) is None:
        raise InputError(
            f"{url} has no sheet {asked!r}. Name one of {quoted_list(names)} in input.sheet."
        )
    return names[position], ()


def _as_csv(rows: Iterable[Sequence[object]], decimal: str) -> Iterator[LineBlock]:
    """Write each row on one line, so that the line numbers in messages are the sheet's own."""
    text, first = io.StringIO(), 1
    writer = csv.writer(text, lineterminator="\n")
    for number, row in enumerate(rows, 1):
        writer.writerow(_cell_text(cell, decimal) for cell in row)
        if text.tell() >= lines.BLOCK_BYTES:
            yield LineBlock(text.getvalue().encode(), first)
            first = number + 1
            text.seek(0)
            text.truncate()
    yield LineBlock(text.getvalue().encode(), first)


def _cell_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return as_text(cell).replace(".", decimal)
    return " ".join(as_text(cell).splitlines())
