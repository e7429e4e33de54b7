"""Splitting text into stemmed words, in time linear in its length.

The passes over a whole text are methods of `bytes`, or patterns that begin with a literal, which
`re` finds as fast as a plain search. Everything else is done once for each distinct token.
"""

import html
import operator
import re
import string
import threading
import unicodedata
from functools import cache, lru_cache

import Stemmer  # type: ignore[import-not-found]

LONGEST_WORD = 64
"""Longer runs of letters are cut to this many."""

_HIDDEN = ((b"<!--", b"-->"), (b"<style", b"</style>"), (b"<script", b"</script>"))
_TAG = re.compile(rb"<(?:/?[a-z][a-z0-9:]*+(?:\s[^<>]*+|/)?|[!?][^<>]*+)>")
_ENTITY = re.compile(rb"&#?\w{1,32};")
_NON_ASCII = re.compile(rb"[\xc2-\xf4][\x80-\xff]*")
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\ua000-\ua48f"  # kana, Bopomofo and Yi
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]+"  # Han
)
_URL = re.compile(rb"https?://\S*")
_AT_ONWARDS = re.compile(rb"@(?<=\S@)\S+")
_MARK_ONWARDS = re.compile(rb"\xff\S*")

_IN_WORDS = (string.ascii_lowercase + string.digits + "$").encode() + bytes(range(128, 256))
_SEPARATE = bytes(byte if byte in _IN_WORDS else ord(" ") for byte in range(256))
_SPLIT = _SEPARATE.translate(bytes.maketrans(b"123456789", b"0" * 9))
"""Translates punctuation to spaces, and every digit to 0 so that few tokens are distinct."""

_DIGITS = re.compile("0+")
_DOLLARS = re.compile(r"\$+")
_local = threading.local()


def tokens(text: str) -> list[bytes]:
    """Return the lower-case words of a text in order, without markup. They are not stemmed yet."""
    visible = _without_markup(text.encode(errors="replace").lower())
    plain = _without_addresses(_URL.sub(b"httpaddr", _folded(visible)))
    return plain.translate(_SPLIT).split()


def tagged_tokens(name: str, value: str) -> list[bytes]:
    """Return the words of a mail's header, each after its name, as in `from:example`."""
    tag = f"{name}:".encode()
    words = _folded(value.encode(errors="replace").lower()).translate(_SPLIT).split()
    return [tag + word for word in words]


def is_unspaced(word: str) -> bool:
    """Return whether a word is in a script that `tokens` cuts into pairs of characters."""
    return bool(_UNSPACED.search(word))


@lru_cache(maxsize=2**17)
def stem(token: bytes) -> str:
    """Return a token's Porter stem, with digits spelled `number` and dollar signs `dollar`."""
    word = token.decode()[:LONGEST_WORD]
    if not word.isalpha():
        word = _DOLLARS.sub("dollar", _DIGITS.sub("number", word))
    if len(word) <= 2 or ":" in word:  # As in Porter's own program, "is" stays "is".
        return word
    if not hasattr(_local, "porter"):  # A stemmer must not be shared between threads.
        _local.porter = Stemmer.Stemmer("porter", maxCacheSize=0)
    return str(_local.porter.stemWord(word))


def _without_markup(text: bytes) -> bytes:
    """Remove HTML comments, styles, scripts and tags, and decode entities."""
    if b"<" in text:
        for opening, closing in _HIDDEN:
            before, *pieces = text.split(opening)
            text = b"".join([before, *(piece.split(closing, 1)[-1] for piece in pieces)])
        text = _TAG.sub(b" ", text)
    return _ENTITY.sub(lambda found: _character(found[0]), text)


@lru_cache(maxsize=1024)
def _character(entity: bytes) -> bytes:
    return html.unescape(entity.decode()).encode().lower()


def _without_addresses(text: bytes) -> bytes:
    """Replace mail addresses with `emailaddr`.

    A single pattern would take quadratic time. So the part from the @ onwards is replaced first,
    and then the part before it, in the reversed text.
    """
    marked, found = _AT_ONWARDS.subn(b"\xff", text)  # UTF-8 never holds this byte.
    return _MARK_ONWARDS.sub(b"emailaddr"[::-1], marked[::-1])[::-1] if found else text


def _folded(text: bytes) -> bytes:
    """Apply `_fold` to each character that is not ASCII."""
    if text.isascii():
        return text
    return _NON_ASCII.sub(_folded_run, text)


def _folded_run(run: re.Match[bytes]) -> bytes:
    letters = "".join(map(_fold, run[0].decode()))
    return (letters if letters.isascii() else _UNSPACED.sub(_pairs, letters)).encode()


def _pairs(run: re.Match[str]) -> str:
    """Cut a script without spaces into overlapping pairs of characters, as Lucene does."""
    characters = unicodedata.normalize("NFC", run[0])  # Folding split the voiced kana in two.
    return f" {' '.join(map(operator.add, characters, characters[1:])) or characters} "


@cache
def _fold(character: str) -> str:
    """Return a letter in lower case without accents, "" if it is invisible, and else a space."""
    if unicodedata.category(character) == "Cf":
        return ""
    if not _is_letter(character):
        return " "
    parts = unicodedata.normalize("NFKD", character).casefold()[:3]
    return "".join(part for part in parts if _is_letter(part) and not "\u0300" <= part <= "\u036f")


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"
