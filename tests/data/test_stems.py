import re

import pytest
import Stemmer
from hypothesis import given
from hypothesis import strategies as st

from knndist.data.text.stems import LONGEST_WORD, stem, tagged_tokens, tokens


def stems(text):
    return [stem(token) for token in tokens(text)]


def plain_stems(text):
    """The recipe as it is usually written, in quadratic time."""
    text = re.sub(r"https?://\S*", "httpaddr", text.lower())
    text = re.sub(r"\S+@\S+", "emailaddr", text)
    text = re.sub(r"\$+", "dollar", re.sub(r"\d+", "number", text))
    porter = Stemmer.Stemmer("porter")
    return [w if len(w) < 3 else porter.stemWord(w) for w in re.findall("[a-z]+", text)]


PIECES = ["Running", "is", "a", "@", "$", "42", "7", "HTTP://", "https://", ".", "_", " ", "\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_agrees_with_the_plain_recipe(text):
    assert stems(text) == plain_stems(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<P class="x">Buy<br/>now</P>', "bui now"),
        ("vi<!-- <b>hidden</b> -->agra", "viagra"),
        ("<style>p {color: red}</style>seen<script>alert()</script>", "seen"),
        ("<!-- never closed, so kept", "never close so kept"),
        ("if a < b and\n> quoted", "if a b and quot"),
        ("Ann <ann@example.org>", "ann emailaddr"),
        ("fish&nbsp;&amp;&#32;CAF&Eacute;", "fish cafe"),
        ("Café cafe\u0301 ｃａｆｅ ca\u200bfe", "cafe cafe cafe cafe"),
        ("Привет—мир «да»", "привет мир да"),
        ("half \ud83d pair", "half pair"),
        ("&#" + "1" * 5000 + ";", "number"),
        ("k" * 1000, "k" * LONGEST_WORD),
    ],
    ids=range(12),
)
def test_markup_and_other_alphabets(text, expected):
    assert " ".join(stems(text)) == expected


@given(st.text())
def test_any_text_gives_words_without_spaces(text):
    for word in map(stem, tokens(text) + tagged_tokens("to", text)):
        assert word.split() == [word]


def test_header_words_are_tagged_and_not_stemmed():
    found = map(stem, tagged_tokens("from", "Sales <deals24@example.org>"))
    assert list(found) == ["from:sales", "from:dealsnumber", "from:example", "from:org"]


def test_the_course_sample_gives_the_course_words(public_data):
    text = (public_data / "inf442/emailSample1.txt").read_text()
    assert " ".join(stems(text)) == (
        "anyon know how much it cost to host a web portal well it depend on how mani visitor you "
        "re expect thi can be anywher from less than number buck a month to a coupl of dollarnumb "
        "you should checkout httpaddr or perhap amazon ecnumb if your run someth big to unsubscrib "
        "yourself from thi mail list send an email to emailaddr"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("免费发票，好", "免费 费发 发票 好"),
        ("访问http://example.org获取iPhone", "访问 httpaddr 获取 iphon"),
        ("请写信ann@example.org谢谢", "请写 写信 emailaddr 谢谢"),
        ("データ ﾃﾞｰﾀ", "デー ータ デー ータ"),
        ("ขาย", "ขา าย"),
    ],
)
def test_scripts_without_spaces_are_cut_into_pairs(text, expected):
    assert " ".join(stems(text)) == expected
