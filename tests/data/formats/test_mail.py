import io
from base64 import b64encode
from email.message import EmailMessage
from email.policy import SMTP, default

import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.data.formats.mail import messages
from knndist.errors import InputError

WORDS = st.lists(st.sampled_from(["grüße", "a=b", "From", "--", "to:", "plain"]), max_size=30)
LEAVES = st.tuples(
    WORDS,
    st.sampled_from(["utf-8", "latin-1"]),
    st.sampled_from(["base64", "quoted-printable", "8bit"]),
    st.sampled_from(["inline", "attachment"]),
)
TREES = st.recursive(LEAVES, lambda parts: st.lists(parts, min_size=1, max_size=3), max_leaves=8)


def compose(tree, boundary="b"):
    """A mail written by the standard library, and the words that a reader should find in it."""
    message = EmailMessage()
    if isinstance(tree, tuple):
        words, charset, encoding, disposition = tree
        message.set_content(" ".join(words), charset=charset, cte=encoding, disposition=disposition)
        return message, words if disposition == "inline" else []
    message.make_mixed(boundary)
    parts = [compose(part, f"{boundary}x") for part in tree]  # one boundary begins the other
    for part, _ in parts:
        message.attach(part)
    return message, [word for _, words in parts for word in words]


def words_of(content):
    return messages.parse(content).text.split()


@given(st.lists(TREES, min_size=1, max_size=3), WORDS, st.sampled_from([default, SMTP]))
def test_reads_what_the_standard_library_writes(tree, subject, policy):
    message, words = compose(tree)
    message["Subject"] = " ".join(subject)
    assert words_of(message.as_bytes(policy=policy)) == subject + words


def test_only_telling_headers_are_kept():
    parsed = messages.parse(
        b"From ann@example.org Sat Jan  2 10:00:00 2021\nNewsgroups: sci.med\nXref: sci.med:1\n"
        b"X-Spam-Flag: YES\nFROM: =?latin-1?Q?Ren=E9?=\n <r@example.org>\nSubject: Hi\n\nbody"
    )
    assert parsed.text.split() == ["Hi", "body"]
    assert parsed.headers == {"from": "René <r@example.org>"}
    assert parsed.details == {"message_id": "", "sender": "René <r@example.org>", "subject": "Hi"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"Note: not a mail\n\nat all", "Note: not a mail at all"),
        (b"Subject: no gap\nbefore the body", "no gap before the body"),
        (b"torn!path\nNewsgroups: sci.med\nSubject: s\n\nbody", "s torn!path body"),
        (b"Content-Type: multipart/mixed; boundary=b\n\nno parts", "no parts"),
        (b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\ncut off", "cut off"),
        (b"Content-Type: message/rfc822\n\nReceived: x\n\nforwarded", "forwarded"),
        (b"Subject: s\nContent-Type: image/gif\n\nGIF89a", "s"),
        (b"Subject:\nContent-Transfer-Encoding: BASE64\n\naGk=\n-- \nlist footer", "hi"),
        (b"Subject:\nContent-Transfer-Encoding: base64\n\naGk", "hi"),
        (b"Content-Type: text/plain; charset=nonsense\n\ncaf\xc3\xa9", "café"),
        ("Subject: s\n\n→ ok".encode(), "s → ok"),
        (b"Content-Type: text/plain; charset=punycode\n\nnot-decoded", "not-decoded"),
        (b'Content-Type: text/plain;\n\tcharset="KOI8-R"\n\n\xc4\xc1', "да"),
    ],
)
def test_untidy_mail(content, expected):
    assert words_of(content) == expected.split()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_way_of_saving(encoding, newline):
    text = f"Subject: Grüße{newline}{newline}aus München"
    assert words_of(text.encode(encoding)) == ["Grüße", "aus", "München"]


def test_limits():
    nested = b"Content-Type: message/rfc822\n\n"
    assert words_of(nested * messages.MAX_DEPTH + b"\ndeep") == ["deep"]
    with pytest.raises(InputError, match="nested more than 20 deep"):
        messages.parse(nested * 5000)
    with pytest.raises(InputError, match="more than 10,000 parts"):
        messages.parse(b"Content-Type: multipart/mixed; boundary=b\n\n" + b"--b\n\nx\n" * 20_000)
    with pytest.raises(InputError, match="neither mail nor text"):
        messages.parse(b"\x89PNG\r\n\x1a\n\0\0")


FRAGMENTS = [
    *(b"Content-Type: ", b"multipart/x; boundary=b", b"text/x; charset=", b"message/rfc822"),
    *(b"Subject: ", b"Content-Transfer-Encoding: base64", b"\n", b"\n\n", b"--b", b"=?", b"?b?"),
    *(b"?=", b"utf-16", b"hex", b"a", b"\xff", b'"'),
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map(b"".join))
def test_garbled_mail_still_gives_text(content):
    assert isinstance(messages.parse(content).text, str)


@given(
    st.sampled_from([b"From a@b Sat Jan  2 10:00:00 2021\n", b"From - \r\n", b"From \n"]),
    st.lists(st.integers(0, 40), min_size=1, max_size=5),
    st.integers(5, 700),
)
def test_an_mbox_splits_alike_for_any_size_of_read(envelope, lengths, step):
    mails = [envelope + b"Subject: s\n\n" + b"From here on\nPS: no\n" * n for n in lengths]
    assert list(messages.split_mbox(io.BytesIO(b"".join(mails)), step)) == mails


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_an_mbox_splits_at_any_line_end(newline):
    one = b"From a@b Sat Jan  2 10:00:00 2021\nSubject: s\n\nbody\n\n".replace(b"\n", newline)
    assert list(messages.split_mbox(io.BytesIO(one * 3))) == [one] * 3


def test_a_huge_mail_is_not_held_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(messages, "MAX_BYTES", 1000)
    small = b"From \nSubject: s\n\n"
    huge, last = messages.split_mbox(io.BytesIO(small + b"x\n" * 50_000 + small), step=100)
    assert len(huge) < 3000
    assert last == small
    with pytest.raises(InputError, match="larger than"):
        messages.parse(huge)


@pytest.mark.parametrize(
    ("charset", "superset", "text"),
    [
        ("gb2312", "gb18030", "朱镕基㐀"),
        ("shift_jis", "cp932", "髙橋①"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("ks_c_5601", "cp949", "똠방각하"),
        ("iso-8859-1", "cp1252", "œuvre"),
        ("latin-1", "cp1252", "Škoda"),
        ("iso-2022-jp", "iso2022_jp_ext", "ｶﾅ"),
        ("iso-2022-kr", "iso2022_kr", "한글"),
        ("utf-16", "utf-16", "Grüße"),
    ],
)
def test_a_charset_stands_for_its_usual_superset(charset, superset, text):
    data = b64encode(text.encode(superset)).decode()
    content = (
        f"Subject: =?{charset}?b?{data}?=\nContent-Type: text/plain; charset={charset}\n"
        f"Content-Transfer-Encoding: base64\n\n{data}"
    )
    assert words_of(content.encode()) == [text, text]


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        ("=?utf-8?q?Vi?= =?iso-8859-1?q?agra?=", "Viagra"),
        ("=?utf-8?q?caf=C3?=\n =?UTF-8?b?qQ==?=", "café"),
        ("=?utf-8*en?q?caf=C3=A9?=\n au\n =?utf-8?q?lait?=", "café au lait"),
        ("Vi=?utf-8?q?ag?=ra", "Viagra"),
    ],
)
def test_encoded_words_join_as_mail_programs_show_them(subject, expected):
    assert words_of(f"Subject: {subject}\n\n".encode()) == expected.split()


@pytest.mark.parametrize("kind", ["message/rfc822", "message/global", "application/octet-stream"])
@pytest.mark.parametrize(("transfer", "encode"), [("8bit", bytes), ("base64", b64encode)])
def test_a_forwarded_mail_counts(kind, transfer, encode):
    inner, words = compose([(["grüße"], "utf-8", "base64", "inline")], "inner")
    inner["Subject"] = "pills"
    name = "" if kind.startswith("message") else '; filename="spam.eml"'
    outer = (
        "Subject: Fwd\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\nsee\n--b\n"
        f"Content-Type: {kind}\nContent-Disposition: attachment{name}\n"
        f"Content-Transfer-Encoding: {transfer}\n\n"
    )
    content = outer.encode() + encode(inner.as_bytes(policy=SMTP)) + b"\n--b--\n"
    assert words_of(content) == ["Fwd", "see", "pills", *words]
