"""Bytes that name no encoding, as text."""


def decoded(data: bytes) -> tuple[str, str]:
    """The text and its encoding: what a byte order mark says, or else the first that fits.

    Statistics would take short UTF-8 for a code page, and give two files of one export unlike ones.
    """
    from bs4.dammit import UnicodeDammit

    found = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])
    return found.unicode_markup or "", found.original_encoding or "utf-8"
