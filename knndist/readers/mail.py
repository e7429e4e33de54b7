"""A mail's text and telling headers. Anything without headers is plain text.

The standard library does the decoding. The cutting into headers and parts is done here, on whole
byte strings: `email.parser` goes line by line, which would take longer than the rest of the job,
and its time on nested parts and long parameters is not linear.
"""

import binascii
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import BinaryIO

import charset_normalizer

from knndist.errors import InputError

MOST_BYTES = 64 * 2**20
MOST_DEPTH = 20
MOST_PARTS = 10_000
LONGEST_HEADER = 4096
"""The rest of a longer header is ignored."""

TELLING_HEADERS = (
    *("from", "to", "reply-to", "message-id", "list-id"),
    *("content-type", "x-mailer", "user-agent", "x-priority"),
)
"""Not dates, Received, Newsgroups or a spam filter's verdict: those give the label away."""

_READ = (*TELLING_HEADERS, "subject", "content-transfer-encoding", "content-disposition")
_NAME = rb"[\w.-]{1,80}+:(?!//)"
_FIELD = re.compile(rb"\n(%b):" % "|".join(_READ).encode(), re.IGNORECASE)
_FIELD_END = re.compile(rb"\n(?![ \t])")
_STRAY_LINE = re.compile(rb"\n(?!%b|[ \t]|From )(.+)" % _NAME)
_MAIL_FIELD = re.compile(
    rb"\n(?:from|subject|received|message-id|content-type|newsgroups):", re.IGNORECASE
)
_MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,9}From ")
_NEXT_IN_MBOX = re.compile(rb"\nFrom (?:(?=.{0,200}\d:\d\d).{0,250}+|\S{0,200}+ ?\r?)\n" + _NAME)
_MEDIA_TYPE = re.compile(rb"\s*([\w-]+/[\w.+-]+)")
_ENCODED_WORD = re.compile(rb"=\?([\w-]+)[^?\s]{0,12}\?([bq])\?([^?]*)\?=(?:\s+(?==\?))?", re.I)
_NOT_BASE64 = re.sub(rb"[A-Za-z0-9+/]", b"", bytes(range(256)))
_NOT_CHARSETS = {"ascii", "idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape"}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

Fields = dict[str, bytes]


def parse(content: bytes) -> tuple[str, dict[str, str]]:
    """The subject and all text that is not an attachment; and the telling headers by name."""
    if len(content) > MOST_BYTES:
        raise InputError(f"it is larger than {MOST_BYTES >> 20} MiB")
    if is_binary(content):
        raise InputError("it is neither mail nor text")
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.startswith(_UTF16_MARKS):
        content = decoded(content).encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    content = content.lstrip(b"\n")
    if not has_headers(content):
        return decoded(content), {}
    fields, body = _split(content)
    subject = _header(fields.get("subject", b""))
    text = "\n".join([subject, *_texts(fields, body, depth=0, parts=count(1))])
    return text, {name: _header(fields[name]) for name in TELLING_HEADERS if name in fields}


def has_headers(content: bytes) -> bool:
    return bool(_MAIL_FIELD.search(b"\n" + content.partition(b"\n\n")[0]))


def is_binary(content: bytes) -> bool:
    start = content[:512]
    return b"\0" in start and not start.startswith(_UTF16_MARKS) and not has_headers(start)


def messages(file: BinaryIO, step: int = 2**16) -> Iterator[bytes]:
    """The mails of an mbox, or else the file as one. Of a huge one, enough to see that it is."""
    held = bytearray(file.read(step))
    if not (start := _MBOX_START.match(held)):
        yield bytes(held) + (file.read(MOST_BYTES) if len(held) >= step else b"")
        return
    overlap = 512  # longer than any match
    searched = start.end()
    while True:
        while found := _NEXT_IN_MBOX.search(held, searched):
            yield bytes(held[: found.start() + 1])
            del held[: found.start() + 1]
            searched = 0
        del held[MOST_BYTES + overlap : -overlap]
        searched = max(len(held) - overlap, searched)
        if not (more := file.read(step)):
            break
        held += more
    yield bytes(held)


def decoded(data: bytes, charset: bytes = b"") -> str:
    """Text in the charset that a mail declares; if it declares no real one, in a common one."""
    if charset:
        with suppress(LookupError, ValueError):
            if (codec := codecs.lookup(charset.decode()).name) not in _NOT_CHARSETS:
                return data.decode(codec, errors="replace")
    if data.isascii():
        return data.decode()
    common = ["utf_8", "utf_16", "cp1252", "latin_1"]
    return str(charset_normalizer.from_bytes(data, cp_isolation=common, threshold=1e9).best())


def _split(part: bytes) -> tuple[Fields, bytes]:
    """The first header of each name that is read, and the body."""
    head, _, body = (b"\n" + part).partition(b"\n\n")
    fields: Fields = {}
    for found in _FIELD.finditer(head):
        if (name := found[1].lower().decode()) not in fields:
            value = head[found.end() : found.end() + LONGEST_HEADER]
            fields[name] = _FIELD_END.split(value, maxsplit=1)[0].strip()
    if stray := _STRAY_LINE.findall(head):  # such as a body with no blank line before it
        is_encoded = fields.get("content-transfer-encoding", b"").lower() == b"base64"
        body = body if is_encoded and body else b"\n".join([*stray, b"", body])
    return fields, body


def _texts(fields: Fields, body: bytes, depth: int, parts: Iterator[int]) -> Iterator[str]:
    if depth > MOST_DEPTH:
        raise InputError(f"its parts are nested more than {MOST_DEPTH} deep")
    if next(parts) > MOST_PARTS:
        raise InputError(f"it has more than {MOST_PARTS:,} parts")
    if depth and fields.get("content-disposition", b"").lower().startswith(b"attachment"):
        return
    content_type = fields.get("content-type", b"")
    found = _MEDIA_TYPE.match(content_type)
    kind = found[1].lower() if found else b"text/plain"
    inner = []
    if kind == b"message/rfc822":
        inner = [body]
    elif kind.startswith(b"multipart/"):
        inner = _parts(body, _parameter(content_type, b"boundary"))
    for part in inner:
        yield from _texts(*_split(part), depth + 1, parts)
    if not inner and kind.startswith((b"text/", b"multipart/")):
        data = _transferred(body, fields.get("content-transfer-encoding", b"").lower())
        yield decoded(data, _parameter(content_type, b"charset"))


def _parts(body: bytes, boundary: bytes) -> list[bytes]:
    """No parts if the boundary never comes; the body is then read as text."""
    parts: list[list[bytes]] = []
    delimiter = b"\n--" + boundary
    for piece in (b"\n" + body).split(delimiter, MOST_PARTS + 1)[1:] if boundary else ():
        rest_of_line, _, part = piece.partition(b"\n")
        if rest_of_line.rstrip() == b"--":
            break
        if not rest_of_line.strip():
            parts.append([part])
        elif parts:  # a longer boundary that begins like this one
            parts[-1].append(piece)
    return [delimiter.join(pieces) for pieces in parts]


def _parameter(header: bytes, name: bytes) -> bytes:
    found = re.search(name + rb'\s*=\s*(?:"([^"]*)"|([^\s;"]+))', header, re.IGNORECASE)
    return (found[1] or found[2] or b"").strip() if found else b""


def _transferred(data: bytes, encoding: bytes) -> bytes:
    if encoding == b"quoted-printable":
        return binascii.a2b_qp(data)
    if encoding == b"base64":
        # Mailing lists add plain footers after the padding, and mails get cut off anywhere.
        digits = data.partition(b"=")[0].translate(None, _NOT_BASE64)
        return binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + b"==")
    return data


def _header(value: bytes) -> str:
    """With its `=?charset?b?…?=` words decoded."""
    if b"=?" not in value:
        return decoded(value)
    plain, *rest = _ENCODED_WORD.split(value)
    text = decoded(plain)
    for charset, encoding, word, plain in zip(*[iter(rest)] * 4, strict=True):
        is_base64 = encoding in b"bB"
        data = _transferred(word, b"base64") if is_base64 else binascii.a2b_qp(word, header=True)
        text += decoded(data, charset) + decoded(plain)
    return text
