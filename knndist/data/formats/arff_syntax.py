"""The syntax of Weka's ARFF: parsing its attributes, and splitting its rows into texts."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from knndist.data.formats import lines
from knndist.data.formats.csv.records import wrong_width_error
from knndist.errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_VALUE = re.compile(rf"\s*+({_QUOTED}|[^,%\t]*+)(?:\s*+(%.*|$)|\s*+,| *+\t)")
_PAIR = re.compile(rf"\s*+(\d+)\s++({_QUOTED}|[^,}}]*+)\s*+(,|}}.*)")
_JAVA_DATE_FIELDS = {
    "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j",
    "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "S": "%f",
    "Z": "%z", "X": "%z",
}  # fmt: skip
_ESCAPES = {"n": " ", "r": " ", "t": " "}

Row = tuple[int, str]
"""A line's number and its text."""


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    levels: tuple[str, ...]
    time_format: str | None = None
    """The `strptime` format, if a date attribute states one."""

    @property
    def zero(self) -> str:
        """The value that a sparse row means by leaving this attribute out."""
        return self.levels[0] if self.levels else "0" if self.is_numeric else ""

    @property
    def allowed(self) -> set[str]:
        """The texts that a nominal attribute may hold, including missing values."""
        return {"", "?", *map(str.strip, self.levels)}

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("numeric", "real", "integer")


@contextmanager
def opened(url: str, encoding: str | None) -> Iterator[tuple[list[Attribute], Iterator[Row]]]:
    """Open an ARFF file, and give its attributes and an iterator over its data lines."""
    with closing(lines.blocks(url, encoding)) as blocks:
        texts = ((i, text.decode().strip()) for block in blocks for i, text in block.numbered())
        rows = (row for row in texts if row[1] and not row[1].startswith("%"))
        yield _attributes(rows, url), rows


def _attributes(rows: Iterator[Row], url: str) -> list[Attribute]:
    attributes: list[Attribute] = []
    for line, text in rows:
        if text.lower().startswith("@data") and attributes:
            return attributes
        if text.lower().startswith("@relation"):
            continue
        if not (found := _ATTRIBUTE.fullmatch(text)) or found[2].lower().startswith("relational"):
            raise InputError(
                f"{url}, line {line}: {text[:60]!r} is not a numeric, nominal, string or date "
                "@attribute. Fix the header."
            )
        name, kind = _unquoted(found[1]), found[2]
        levels = _values(kind[1 : kind.rfind("}")]) if kind.startswith("{") else []
        word = re.split(r"\W", kind.lower())[0]
        time_format = _time_format(_unquoted(kind[len(word) :])) if word == "date" else None
        attributes.append(Attribute(name, word, tuple(levels), time_format))
    raise InputError(f"{url} has no @attribute lines followed by @data. Save it again as ARFF.")


def _time_format(java_format: str) -> str | None:
    """Translate a pattern of Java's SimpleDateFormat for `strptime`."""

    def translated(field: re.Match[str]) -> str:
        if field[1] is not None:
            return field[1]
        return _JAVA_DATE_FIELDS.get(field[0]) or _JAVA_DATE_FIELDS.get(field[2], field[0])

    return re.sub(r"'([^']*)'|([a-zA-Z])\2*", translated, java_format) or None


def _unquoted(value: str) -> str:
    value = value.strip()
    if len(value) < 2 or value[0] not in "'\"" or value[-1] != value[0]:
        return value
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value[1:-1])


def _values(text: str) -> list[str]:
    values = []
    for found in _VALUE.finditer(text):
        values.append(_unquoted(found[1]))
        if found[2] is not None:
            break
    return values


def values_by_position(row: Row, width: int, url: str) -> dict[int, str]:
    """Return a row's values by attribute position, whether it is sparse or dense."""
    line, text = row
    if re.search(r",\s*\{[\d.]+\}\s*$", text[-40:]):
        raise InputError(
            f"{url}, line {line}: the row ends in a weight in braces, which is not read. "
            "Make the weights an attribute, and name it in input.weight."
        )
    if not text.startswith("{"):
        if len(values := _values(text)) != width:
            raise wrong_width_error(url, line, len(values), width)
        return dict(enumerate(values))
    pairs: dict[int, str] = {}
    i, is_closed = 1, text[1:].lstrip().startswith("}")
    while not is_closed:
        found = _PAIR.match(text, i)
        if not found and "}" not in text[i:]:
            raise InputError(f"{url}, line {line}: the row has no closing brace. Fix or remove it.")
        if not found or int(found[1]) >= width or int(found[1]) in pairs:
            raise InputError(
                f"{url}, line {line}: {text[i:][:30]!r} is not a new index below {width:,} "
                "and a value. Write {index value, index value}."
            )
        pairs[int(found[1])] = _unquoted(found[2])
        i, is_closed = found.end(), found[3] != ","
    return pairs
