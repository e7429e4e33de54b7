"""The attributes and the rows of Weka's ARFF, as text."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from knndist.errors import InputError
from knndist.readers import lines
from knndist.readers.records import wrong_width

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_VALUE = re.compile(rf"\s*+({_QUOTED}|[^,%\t]*+)(?:\s*+(%.*|$)|\s*+,| *+\t)")
_PAIR = re.compile(rf"\s*+(\d+)\s++({_QUOTED}|[^,}}]*+)\s*+(,|}}.*)")
_ESCAPES = {"n": " ", "r": " ", "t": " "}

Row = tuple[int, str]
"""A line's number and its text."""


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str
    levels: tuple[str, ...]

    @property
    def zero(self) -> str:
        """What a sparse row means by leaving this out."""
        return self.levels[0] if self.levels else "0" if self.is_numeric else ""

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("numeric", "real", "integer")


@contextmanager
def opened(url: str) -> Iterator[tuple[list[Attribute], Iterator[Row]]]:
    with closing(lines.blocks(url)) as blocks:
        texts = ((at, text.decode().strip()) for block in blocks for at, text in block.numbered())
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
                "@attribute. Mend the header."
            )
        name, kind = _unquoted(found[1]), found[2]
        levels = _values(kind[1 : kind.rfind("}")]) if kind.startswith("{") else []
        attributes.append(Attribute(name, re.split(r"\W", kind.lower())[0], tuple(levels)))
    raise InputError(f"{url} has no @attribute lines followed by @data. Save it again as ARFF.")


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


def values_by_place(row: Row, width: int, url: str) -> dict[int, str]:
    """A row's values by their place, whether it is written sparse or in full."""
    line, text = row
    if re.search(r",\s*\{[\d.]+\}\s*$", text[-40:]):
        raise InputError(
            f"{url}, line {line}: the row ends in a weight in braces, which is not read. "
            "Make the weights an attribute, and name it in input.weight."
        )
    if not text.startswith("{"):
        if len(values := _values(text)) != width:
            raise wrong_width(url, line, len(values), width)
        return dict(enumerate(values))
    pairs: dict[int, str] = {}
    at, is_closed = 1, text[1:].lstrip().startswith("}")
    while not is_closed:
        found = _PAIR.match(text, at)
        if not found and "}" not in text[at:]:
            raise InputError(
                f"{url}, line {line}: the row has no closing brace. Mend or remove it."
            )
        if not found or int(found[1]) >= width or int(found[1]) in pairs:
            raise InputError(
                f"{url}, line {line}: {text[at:][:30]!r} is not a new index below {width:,} "
                "and a value. Write {index value, index value}."
            )
        pairs[int(found[1])] = _unquoted(found[2])
        at, is_closed = found.end(), found[3] != ","
    return pairs
