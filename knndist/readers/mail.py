"""A mail's text and telling headers. Anything without headers is plain text.

`email` does the parsing. It goes line by line, so it is spared what it need not see: the headers
that are not read, and the body of a mail that has no parts.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from itertools import count
from typing import Any, BinaryIO

from knndist.errors import InputError
from knndist.text import charsets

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

_READ = (*TELLING_HEADERS, "subject", "content-transfer-encoding")
_NAME = rb"[\w.-]{1,80}+:(?!//)"
_FIELD = re.compile(rb"\n(%b):" % "|".join(_READ).encode(), re.IGNORECASE)
_FIELD_END = re.compile(rb"\n(?![ \t])")
_STRAY_LINE = re.compile(rb"\n(?!%b|[ \t]|From )(.+)" % _NAME)
_MAIL_FIELD = re.compile(
    rb"\n(?:from|subject|received|message-id|content-type|newsgroups):", re.IGNORECASE
)
_MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,9}From ")
_NEXT_IN_MBOX = re.compile(
    rb"From (?<=[\r\n]From )(?:(?=[^\r\n]{0,200}\d:\d\d)[^\r\n]{0,250}+|\S{0,200}+ ?)(?:\r\n?|\n)"
    + _NAME
)
_NOT_CHARSETS = {"ascii", "idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape"}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class _Policy(Compat32):
    """Headers stay the text that they were, cut short: `email` is quadratic in their length."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[:LONGEST_HEADER]

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


class _Part(Message):
    """Stops the parser at the limits."""

    def __init__(self, policy: Any = _Policy()) -> None:  # noqa: B008
        super().__init__(policy)
        self.depth, self.parts = 0, count(2)

    def attach(self, payload: Any) -> None:
        payload.depth, payload.parts = self.depth + 1, self.parts
        if payload.depth > MOST_DEPTH:
            raise InputError(f"its parts are nested more than {MOST_DEPTH} deep")
        if next(self.parts) > MOST_PARTS:
            raise InputError(f"it has more than {MOST_PARTS:,} parts")
        super().attach(payload)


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
    text = "\n".join([_header(fields.get("subject", b"")), *_texts(_message(fields, body))])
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
            yield bytes(held[: found.start()])
            del held[: found.start()]
            searched = 0
        del held[MOST_BYTES + overlap : -overlap]
        searched = max(len(held) - overlap, searched)
        if not (more := file.read(step)):
            break
        held += more
    yield bytes(held)


def decoded(data: bytes, charset: str | None = None) -> str:
    """Text in the charset that a mail declares; if it declares no real one, in a common one."""
    if charset:
        with suppress(LookupError, ValueError):
            if (codec := codecs.lookup(charset).name) not in _NOT_CHARSETS:
                return data.decode(codec, errors="replace")
    return data.decode() if data.isascii() else charsets.decoded(data)[0]


def _split(part: bytes) -> tuple[dict[str, bytes], bytes]:
    """The first header of each name that is read, and the body."""
    head, _, body = (b"\n" + part).partition(b"\n\n")
    fields: dict[str, bytes] = {}
    for found in _FIELD.finditer(head):
        if (name := found[1].lower().decode()) not in fields:
            value = head[found.end() : found.end() + LONGEST_HEADER]
            fields[name] = _FIELD_END.split(value, maxsplit=1)[0].strip()
    if stray := _STRAY_LINE.findall(head):  # such as a body with no blank line before it
        is_encoded = fields.get("content-transfer-encoding", b"").lower() == b"base64"
        body = body if is_encoded and body else b"\n".join([*stray, b"", body])
    return fields, body


def _message(fields: dict[str, bytes], body: bytes) -> Message:
    message = _Part()
    for name in ("content-type", "content-transfer-encoding"):
        if name in fields:
            message.set_raw(name, fields[name].decode("ascii", "surrogateescape"))
    if message.get_content_maintype() in ("multipart", "message"):
        head = b"".join(b"%b: %b\n" % (name.encode(), fields[name]) for name in message)
        return message_from_bytes(head + b"\n" + body, _Part, policy=message.policy)
    message.set_payload(body.decode("ascii", "surrogateescape"))
    return message


def _texts(part: Any) -> Iterator[str]:
    """A multipart whose boundary never comes is read as text."""
    if part.get_content_disposition() == "attachment":
        return
    if part.is_multipart():
        for inner in part.get_payload():
            yield from _texts(inner)
    elif part.get_content_maintype() in ("text", "multipart"):
        yield decoded(part.get_payload(decode=True), part.get_content_charset())


def _header(value: bytes) -> str:
    """With its `=?charset?b?…?=` words decoded."""
    with suppress(HeaderParseError):
        if b"=?" in value:
            words = decode_header(value.decode("latin-1"))
            return " ".join(
                decoded(w, charset) if isinstance(w, bytes) else decoded(value)
                for w, charset in words
            )
    return decoded(value)
