"""Parsing a mail into its text and headers. Content without headers is plain text.

The `email` package parses line by line, which is slow. It is therefore given only the headers that
are used, and only the bodies that have several parts.
"""

import codecs
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from functools import lru_cache, partial
from itertools import count
from typing import Any, BinaryIO

import webencodings

from knndist.data.formats.lines import normalize_newlines
from knndist.data.formats.words import Document
from knndist.data.text import charsets
from knndist.errors import InputError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 20
MAX_PARTS = 10_000
MAX_HEADER_BYTES = 4096
"""The rest of a longer header is ignored."""

FEATURE_HEADERS = (
    *("from", "to", "reply-to", "message-id", "list-id"),
    *("content-type", "x-mailer", "user-agent", "x-priority"),
)
"""The headers whose words are features.

Dates, Received, Newsgroups and a spam filter's headers are left out, since they leak the label.
"""

DETAIL_HEADERS = {"message_id": "message-id", "sender": "from", "subject": "subject"}
"""The header behind each of `Document.details`."""

_MAILBOX_LINES = re.compile(
    rb"\n(?:From |(?i:(?:x-)?status|x-keywords|x-uid|x-imap(?:base)?|x-mozilla-\w+"
    rb"|content-length|lines):).*(?:\n[ \t].*)*"
)
_PARSED_HEADERS = (*FEATURE_HEADERS, "subject", "content-transfer-encoding")
_NAME = rb"[\w.-]{1,80}+:(?!//)"
_FIELD = re.compile(rb"\n(%b):" % "|".join(_PARSED_HEADERS).encode(), re.IGNORECASE)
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
_MAIL_TYPES = ("message/rfc822", "message/global")
_FORWARDED = "application/x-forwarded-mail"
_MAIL_FILE = re.compile(r'\.eml"?\s*+(?:;|$)', re.IGNORECASE)
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class _Policy(Compat32):
    """Keeps headers as raw text, and truncates them, since `email` is quadratic in their length."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[:MAX_HEADER_BYTES]

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


class _Part(Message):
    """A message part that enforces the limits on nesting, and leaves forwarded mail unparsed."""

    def __init__(self, policy: Any = _Policy(), within: "_Part | None" = None) -> None:  # noqa: B008
        super().__init__(policy)
        self.depth: int = within.depth + 1 if within is not None else 0
        self.parts: Iterator[int] = within.parts if within is not None else count(2)

    def attach(self, payload: Any) -> None:
        payload.depth, payload.parts = self.depth + 1, self.parts
        payload.check_limits()
        super().attach(payload)

    def check_limits(self) -> None:
        if self.depth > MAX_DEPTH:
            raise InputError(f"its parts are nested more than {MAX_DEPTH} deep")
        if next(self.parts) > MAX_PARTS:
            raise InputError(f"it has more than {MAX_PARTS:,} parts")

    def get_content_type(self) -> str:
        """Hide forwarded mail, which `email` would parse without decoding it."""
        declared = super().get_content_type()
        return _FORWARDED if declared in _MAIL_TYPES else declared


def parse(content: bytes, encoding: str | None = None) -> Document:
    """Return the text of a mail, with its headers.

    The text is the subject, the text parts that are not attachments, and the text of any forwarded
    mail. `encoding` applies to plain text, and to the parts of a mail that declare no charset.
    """
    if len(content) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 20} MiB")
    if is_binary(content):
        raise InputError("it is neither mail nor text")
    if content.startswith(_UTF16_MARKS):
        content, encoding = charsets.decoded(content).encode(), None
    elif content.startswith(codecs.BOM_UTF8):
        content, encoding = content.removeprefix(codecs.BOM_UTF8), None
    content = _from_first_line(content)
    if not has_headers(content):
        try:
            return Document(charsets.decoded(content, encoding))
        except UnicodeError:
            raise InputError(f"it is not {encoding}, which input.encoding names") from None
    fields, body = _split_head(content)
    headers = {name: _header(fields[name], encoding) for name in FEATURE_HEADERS if name in fields}
    texts = list(_mail_texts(fields, body, encoding))
    shown = headers | {"subject": texts[0]}
    details = {key: " ".join(shown.get(name, "").split()) for key, name in DETAIL_HEADERS.items()}
    return Document("\n".join(texts), headers, details)


def content_hash(content: bytes) -> str:
    """Return a digest of a document that stays the same when a mail program moves or flags it.

    It leaves out the kind of line ends, an mbox's `From ` line, and the headers that hold flags.
    """
    head, blank_line, body = _from_first_line(content).rstrip(b"\n").partition(b"\n\n")
    if has_headers(head):
        head = _MAILBOX_LINES.sub(b"", b"\n" + head)
    return hashlib.sha256(b"".join([head, blank_line, body])).hexdigest()[:32]


def has_headers(content: bytes) -> bool:
    """Return whether the first paragraph holds a usual mail header."""
    return bool(_MAIL_FIELD.search(b"\n" + content.partition(b"\n\n")[0]))


def is_binary(content: bytes) -> bool:
    """Return whether the content is neither text nor mail, judging by NUL bytes at its start."""
    start = content[:512]
    return b"\0" in start and not start.startswith(_UTF16_MARKS) and not has_headers(start)


def split_mbox(file: BinaryIO, step: int = 2**16) -> Iterator[bytes]:
    """Yield each mail of an mbox, or any other file whole.

    A mail larger than MAX_BYTES is truncated just past that limit, so that `parse` refuses it.
    """
    held = bytearray(file.read(step))
    if not (start := _MBOX_START.match(held)):
        yield bytes(held) + (file.read(MAX_BYTES) if len(held) >= step else b"")
        return
    overlap = 512  # This is longer than any match.
    searched = start.end()
    while True:
        while found := _NEXT_IN_MBOX.search(held, searched):
            yield bytes(held[: found.start()])
            del held[: found.start()]
            searched = 0
        del held[MAX_BYTES + overlap : -overlap]
        searched = max(len(held) - overlap, searched)
        if not (more := file.read(step)):
            break
        held += more
    yield bytes(held)


def _from_first_line(content: bytes) -> bytes:
    """Return the content with plain newlines, and without leading blank lines."""
    return normalize_newlines(content).lstrip(b"\n")


def _decoded(data: bytes, charset: str | None, encoding: str | None) -> str:
    """Decode by the declared `charset`, or by `encoding` if that is missing or unknown."""
    if charset and (declared := charsets.mail_encoding(charset)):
        return str(webencodings.decode(data, declared)[0])
    return charsets.decoded(data, encoding, errors="replace")


def _split_head(part: bytes) -> tuple[dict[str, bytes], bytes]:
    """Return the first header of each name in _PARSED_HEADERS, and the body."""
    head, _, body = (b"\n" + part).partition(b"\n\n")
    fields: dict[str, bytes] = {}
    for found in _FIELD.finditer(head):
        if (name := found[1].lower().decode()) not in fields:
            value = head[found.end() : found.end() + MAX_HEADER_BYTES]
            fields[name] = _FIELD_END.split(value, maxsplit=1)[0].strip()
    if stray := _STRAY_LINE.findall(head):  # The blank line before the body may be missing.
        is_encoded = fields.get("content-transfer-encoding", b"").lower() == b"base64"
        body = body if is_encoded and body else b"\n".join([*stray, b"", body])
    return fields, body


def _mail_texts(
    fields: dict[str, bytes], body: bytes, encoding: str | None, within: _Part | None = None
) -> Iterator[str]:
    """Yield the subject and the texts of a mail, which may be forwarded in the part `within`."""
    yield _header(fields.get("subject", b""), encoding)
    yield from _texts(_message(fields, body, within), encoding)


def _message(fields: dict[str, bytes], body: bytes, within: _Part | None) -> Message:
    """Build a message from the headers that determine its structure, and its body."""
    message = _Part(within=within)
    if within is not None:
        message.check_limits()
    for name in ("content-type", "content-transfer-encoding"):
        if name in fields:
            message.set_raw(name, fields[name].decode("ascii", "surrogateescape"))
    if message.get_content_maintype() in ("multipart", "message"):
        head = b"".join(b"%b: %b\n" % (name.encode(), fields[name]) for name in message)
        new_part = partial(_Part, within=within)
        return message_from_bytes(head + b"\n" + body, new_part, policy=message.policy)
    message.set_payload(body.decode("ascii", "surrogateescape"))
    return message


def _texts(part: Any, encoding: str | None) -> Iterator[str]:
    """Yield the texts in a part. A multipart whose boundary never appears is read as text."""
    kind, is_attached = part.get_content_type(), part.get_content_disposition() == "attachment"
    if part.is_multipart():
        if not is_attached:
            for inner in part.get_payload():
                yield from _texts(inner, encoding)
    elif kind.startswith(("text/", "multipart/")) and not is_attached:
        charset = _charset(part.get("content-type", ""))
        yield _decoded(part.get_payload(decode=True), charset, encoding)
    elif kind == _FORWARDED or _is_mail_file(part):
        fields, body = _split_head(_from_first_line(part.get_payload(decode=True)))
        yield from _mail_texts(fields, body, encoding, part)


@lru_cache(maxsize=1024)
def _charset(content_type: str) -> str | None:
    """Return the charset of a Content-Type header. Parsing it is slow, and most mails share one."""
    part = _Part()
    part.set_raw("content-type", content_type)
    return part.get_content_charset()


def _is_mail_file(part: Message) -> bool:
    """Return whether a part is named .eml. Some programs attach mail under a general type."""
    headers = (part.get(name, "") for name in ("content-type", "content-disposition"))
    return any(map(_MAIL_FILE.search, headers))


def _header(value: bytes, encoding: str | None) -> str:
    """Decode a header. White space between two `=?charset?b?…?=` words is not part of the text."""
    with suppress(HeaderParseError):
        if b"=?" in value:
            words = decode_header(value.replace(b"\n", b"").decode("latin-1"))
            return "".join(
                _decoded(word if isinstance(word, bytes) else value, charset, encoding)
                for word, charset in words
            )
    return _decoded(value, None, encoding)
