"""Turning bytes into text. Beautiful Soup finds an encoding, and webencodings knows mail's names.

Nothing is guessed from statistics, which would take short UTF-8 for a code page, and give two
files of one export different encodings.
"""

import codecs
import re
from contextlib import suppress
from functools import lru_cache

import webencodings

from knndist.errors import InputError

_NOT_CHARSETS = {"ascii", "idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape"}
_SUPERSETS = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}
"""Where the WHATWG Encoding standard decodes more than the codec that webencodings gives."""

_NON_LATIN_WORD = re.compile(rb"(?<![\w\x80-\xff])\xa0*+[\x80-\xff]++(?!\w)")


def encoding_of(data: bytes, named: str | None = None) -> str | None:
    """Return the encoding of the byte order mark, else `named`, else UTF-8 if the data fits it."""
    from bs4.dammit import EncodingDetector, UnicodeDammit

    if named:
        return EncodingDetector.strip_byte_order_mark(data)[1] or checked(named)
    found = UnicodeDammit(data, user_encodings=["utf-8", "latin-1"]).original_encoding
    return None if found == "latin-1" else found


def checked(encoding: str) -> str:
    """Return the value of `input.encoding`, or refuse it if it is no text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"input.encoding = {encoding!r} is not a text encoding. "
            'Give one of Python\'s names, such as "cp1251" or "shift_jis".'
        ) from None
    return encoding


def decoded(data: bytes, named: str | None = None, errors: str = "strict") -> str:
    """Return the text, in the encoding that `encoding_of` finds, or else in Windows-1252."""
    if not named and data.isascii():
        return data.decode()
    if encoding := encoding_of(data, named):
        return data.decode(encoding, errors).removeprefix("\ufeff")
    return data.decode("cp1252", "replace")


@lru_cache(maxsize=256)
def mail_encoding(charset: str) -> webencodings.Encoding | None:
    """Return the encoding that mail programs use for a declared charset, often a superset of it.

    It is None for an unknown name, and for ASCII, which says nothing about other bytes.
    """
    label, name = charset.partition("*")[0], ""  # A language may follow, as in utf-8*en.
    with suppress(LookupError, ValueError):
        "a".encode(label)  # This refuses codecs such as hex, which do not give text.
        name = codecs.lookup(label).name
    if name in _NOT_CHARSETS or not label.isascii():
        return None
    known = webencodings.lookup(label) or webencodings.lookup(name.replace("_", "-"))
    if known and known.name in _SUPERSETS:
        name = _SUPERSETS[known.name]
    elif known and known.name != "replacement":
        return known
    return webencodings.Encoding(name, codecs.lookup(name)) if name else None


class UnknownCodePage(codecs.BufferedIncrementalDecoder):
    r"""Decodes as Windows-1252, in a way that keeps the words of any other code page distinct.

    The bytes that Windows-1252 lacks become escapes such as `\x8f`. So does the no-break space in
    a word without ASCII letters: there it is another code page's letter, and must not be trimmed.
    """

    def _buffer_decode(self, data: bytes, errors: str, final: bool) -> tuple[str, int]:  # type: ignore[override]
        end = 0 if final else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        lines = data[:end] or data
        used = len(lines)
        if b"\xa0" in lines:
            lines = _NON_LATIN_WORD.sub(lambda word: word[0].replace(b"\xa0", rb"\xa0"), lines)
        return lines.decode("cp1252", "backslashreplace"), used
