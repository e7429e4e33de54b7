"""Detecting where the rows of a delimited file begin, and whether it has a header."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from knndist.data.formats.batch import Request
from knndist.data.formats.csv.dialect import SAMPLE_COLUMNS, usual_width
from knndist.data.formats.csv.records import WHITESPACE, Record, wrong_width_error
from knndist.data.formats.table.cells import MISSING_TEXTS, is_number, number
from knndist.data.schema import asked_roles, is_usual_heading, normalize_name
from knndist.errors import InputError, quoted_list

MIN_ROWS_TO_JUDGE = 20
"""With this many rows, a first cell that never recurs is taken for a column's name."""


@dataclass(frozen=True)
class TableStart:
    """The first records of a file, divided into titles, the header if any, and rows of data."""

    titles: list[Record]
    names: list[str] | None
    rows: list[Record]
    width: int


def find_table_start(
    records: list[Record], separator: str, url: str, request: Request
) -> TableStart:
    """Skip comments and titles, and decide whether the next record is a header."""
    comments = _count_comments(records)
    width = usual_width(records[comments:][-max(len(records) // 2, 3) :])
    start = next(i for i in range(comments, len(records)) if len(records[i].cells) == width)
    while start + 1 < len(records) and _is_padded_title(records[start:], width):
        start += 1
    rows, names = records[start:], None
    asked = request.job.input.header
    above = _header_above(records[start - 1], rows, separator, request) if start else None
    if asked is not False:
        if above and not _is_header(rows[0], rows[1:], url, request, strict=True):
            names, start = above, start - 1
        elif asked or _is_header(rows[0], rows[1:], url, request):
            names, rows = rows[0].cells, rows[1:]
            names = [names[0].removeprefix("# "), *names[1:]]
    for line, cells in records[comments:start]:
        if _is_short_row(cells, width, headed=names is not None):
            raise wrong_width_error(url, line, len(cells), width)
    return TableStart(records[:start], names, rows, width)


def _count_comments(records: list[Record]) -> int:
    """Return how many leading records begin with `#`."""
    marked = (cells[0] == "#" or cells[0].startswith("# ") for _, cells in records)
    return next((i for i, is_comment in enumerate(marked) if not is_comment), 0)


def _is_padded_title(records: list[Record], width: int) -> bool:
    """Return whether the first record is a title that a spreadsheet padded with empty cells."""
    cells, below = records[0].cells, [row for _, row in records[1:50] if len(row) == width]
    filled = [(position, cell) for position, cell in enumerate(cells) if cell]
    if not below or not filled or len(filled) > 2 or is_number(filled[0][1]):
        return False
    position, text = filled[0]
    if filled[-1][0] > position + 1:
        return False
    used = sum(any(row[i] for row in below) for i in range(width))
    if 2 * len(filled) > used or any(row[i] == cell for row in below for i, cell in filled):
        return False
    return " " in text or (position == 0 and any(_is_text_row(row) for row in below[:5]))


def _is_text_row(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and not any(map(is_number, cells))


def _header_above(
    line: Record, rows: list[Record], separator: str, request: Request
) -> list[str] | None:
    """Return the names in the line above the rows, if it is a header of an unusual kind.

    That is one that differs from its rows in width, or one that NumPy wrote as a comment.
    """
    names, width = list(line.cells), len(rows[0].cells)
    if names[0] == "#" or names[0].startswith("# "):
        names = names[1:] if names[0] == "#" and len(names) > width else names
        names[0] = names[0].removeprefix("# ")
        return names if len(names) == width else None
    if len(names) == width:  # It is a padded title.
        return None
    while names and not names[-1]:
        names.pop()
    if len(names) == width - 1 and _is_r_header(names, rows, separator, request):
        return ["", *names]
    if len(names) < 2 or len(names) > width or any(map(is_number, names)):
        return None
    if not any(any(cells[len(names) :]) for _, cells in rows):
        return names + [""] * (width - len(names)) if _has_numbers(rows) else None
    return None


def _is_r_header(names: list[str], rows: list[Record], separator: str, request: Request) -> bool:
    """Return whether the line is a header of R's write.table, which has no field for row names."""
    firsts = [cells[0] for _, cells in rows]
    if not _could_be_row_names(firsts) or not any(cells[-1] for _, cells in rows):
        return False
    if any(map(is_number, names)):  # It may also be a first row that lost a value.
        return len(names) > 1 and _counts_from_one(names) and not any(map(is_number, firsts))
    if len(names) < 2:
        return False
    if all(map(str.isdecimal, firsts)):
        return separator != WHITESPACE or len(firsts) > 2
    # A title may have two words or one comma by chance, but it has no tab.
    return len(names) > 2 or separator == "\t" or _names_are_known(names, names, request)


def _could_be_row_names(cells: list[str]) -> bool:
    """Return whether the cells are distinct, and are whole numbers or texts."""
    is_name = (cell.isdecimal() or not (cell in MISSING_TEXTS or is_number(cell)) for cell in cells)
    return 0 < len(set(cells)) == len(cells) and all(is_name)


def _counts_from_one(cells: list[str]) -> bool:
    """Return whether the cells are 1, 2, 3 and so on."""
    return all(cell == str(count) for count, cell in enumerate(cells, 1))


def _has_numbers(rows: list[Record]) -> bool:
    return any(map(is_number, rows[-1].cells))


def _is_short_row(cells: list[str], width: int, *, headed: bool) -> bool:
    """Return whether a skipped line is really a broken row of data, and not a title."""
    filled = [cell for cell in cells if cell]
    if headed or len(cells) == width or cells[0].startswith("#"):
        return False
    return 2 * sum(map(is_number, filled)) >= len(filled) or len(filled) > max(2, width / 2)


def _is_header(
    first: Record, rows: list[Record], url: str, request: Request, *, strict: bool = False
) -> bool:
    """Return whether `first` is a header, and refuse the file if that is ambiguous.

    With `strict`, only clear evidence counts, and an ambiguous record is not a header.
    """
    cells = first.cells
    body = [row for _, row in rows if len(row) == len(cells)]
    positions = sorted(
        {*range(0, len(cells), max(1, len(cells) // SAMPLE_COLUMNS)), len(cells) - 1}
    )
    pairs = [(cells[i], {row[i] for row in body} - MISSING_TEXTS) for i in positions if cells[i]]
    over_numbers = [
        cell for cell, column in pairs if cell not in MISSING_TEXTS and _is_numeric(column)
    ]
    repeating = [cell in column for cell, column in pairs if _is_categorical(column, len(body))]
    if 2 * sum(not is_number(cell) for cell in over_numbers) > len(over_numbers):
        return True
    new = [
        cell
        for i, cell in enumerate(cells)
        if cell
        and not is_number(cell)
        and (cell in MISSING_TEXTS or all(row[i] != cell for row in body))
    ]
    if not any(repeating) and _names_are_known(cells, new, request):
        return True
    if strict:
        return False
    prose = any(_is_sentence(cell) and any(map(_is_sentence, column)) for cell, column in pairs)
    if over_numbers and not any(repeating) and _is_above_row_names(cells, body):
        is_header = True if _is_increasing(cells) else None
    elif over_numbers:
        is_header = _is_numeric_header(
            cells, body, texts_new=bool(repeating) and not any(repeating)
        )
    elif any(repeating) or len(set(new)) < len(pairs) or not body or prose:
        is_header = False
    elif len(body) >= MIN_ROWS_TO_JUDGE:
        is_header = True if repeating else None
    else:  # A short test set without the training set's names has no header.
        is_header = False if request.like and request.like.heading else None
    if is_header is None:
        raise InputError(
            f"{url}, line {first.line}: {quoted_list(cells, 4)} could be a header or a row. "
            "Set input.header to true or false."
        )
    return is_header


def _is_above_row_names(cells: list[str], body: list[list[str]]) -> bool:
    """Return whether an empty first cell stands above row names, as R's write.csv leaves it."""
    firsts = [row[0] for row in body]
    if cells[0] or not all(cells[1:]) or not _could_be_row_names(firsts):
        return False
    numbers = [cell for cell in cells if is_number(cell)]
    return not any(map(is_number, firsts)) or _counts_from_one(firsts) or _counts_from_one(numbers)


def _is_increasing(cells: list[str]) -> bool:
    values = [number(cell) or 0 for cell in cells if is_number(cell)]
    return all(a < b for a, b in pairwise(values))


def _is_sentence(cell: str) -> bool:
    return cell.count(" ") >= 2


def _is_numeric(column: set[str]) -> bool:
    """Return whether most of a sample of a column's distinct values are numbers."""
    some = sorted(column)[:: max(1, len(column) // 8)]
    return 2 * sum(map(is_number, some)) > len(some)


def _is_categorical(column: set[str], rows: int) -> bool:
    """Return whether a column holds a few texts that repeat."""
    return 0 < len(column) <= max(rows // 4, min(rows - 1, 3)) and not _is_numeric(column)


def _names_are_known(cells: list[str], new: list[str], request: Request) -> bool:
    """Return whether the cells name columns that the job or the training set has.

    Default names such as `label` count too. `new` are the text cells that do not recur below.
    """
    settings, like = request.job.input, request.like
    named = {*asked_roles(request.job).values(), *settings.ignore, settings.text or "first"}
    asked = set(map(normalize_name, named)) - {"first", "last"}
    if any(
        normalize_name(cell) in asked or (len(cell) > 1 and is_usual_heading(cell)) for cell in new
    ):
        return True
    if like is None or not like.headed:
        return False
    known = set(map(normalize_name, like.heading))
    return 2 * len(known.intersection(map(normalize_name, cells))) > len(cells) and (
        bool(new) or len(set(cells)) == len(cells) == len(known.intersection(cells)) > 2
    )


def _is_arithmetic_sequence(cells: list[str]) -> bool:
    """Return whether the cells are five or more whole numbers in equal steps."""
    if len(cells) < 5 or not all(map(str.isdecimal, cells)):
        return False
    return len({b - a for a, b in pairwise(map(float, cells))}) == 1


def _is_numeric_header(
    cells: list[str], body: Sequence[list[str]], *, texts_new: bool
) -> bool | None:
    """Return whether a record of numbers is a header, or None if that is ambiguous.

    pandas names columns 0, 1, 2, and a spectrum names them 400, 402, 404. `texts_new` says that the
    record's text cells do not recur in their categorical columns.
    """
    positions = [position for position, cell in enumerate(cells) if is_number(cell)]
    head = [cells[position] for position in positions]
    maybe_new, texts_new = texts_new, texts_new and len(body) >= MIN_ROWS_TO_JUDGE
    if len(head) < 2:
        return False
    if head != [str(count) for count in range(len(head))]:
        values = [number(cell) or 0 for cell in head]
        rising = _is_increasing(head)
        others = (number(row[position]) or 0 for row in body for position in positions)
        apart = maybe_new and not any(values[0] <= value <= values[-1] for value in others)
        years = len(body) >= MIN_ROWS_TO_JUDGE and _is_arithmetic_sequence(head)
        years = years and not _is_arithmetic_sequence([body[0][position] for position in positions])
        return None if rising and ((texts_new and len(head) > 3) or apart or years) else False
    below = [
        row[position]
        for row in body
        for position in positions
        if row[position] not in MISSING_TEXTS
    ]
    if below[: len(head)] == [str(len(head) + count) for count in range(len(head))]:
        return False
    fractions = 2 * sum(cell.lstrip("-").isdecimal() for cell in below) < len(below)
    if texts_new or len(head) > 5 or (fractions and len(body) > 1) or (not cells[0] and head[2:]):
        return True
    return None if len(head) > 2 and len(body) >= MIN_ROWS_TO_JUDGE else False
