import gzip
import io
import pickle
import tarfile
from collections import Counter

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import vstack

from knndist.config.job import Job, Text
from knndist.data import archives
from knndist.data.formats import words
from knndist.data.formats.batch import Request
from knndist.data.formats.mail import reader
from knndist.data.formats.mail.detection import holds_documents
from knndist.errors import InputError
from knndist.features.vocabulary import Vocabulary, document_counts

JOB = Job(train="train", out="run")
MAIL = b"From ann@example.org Sat Jan  2 10:00:00 2021\nSubject: cat\n\ncats dog\n\n"


def pickling_map(function, items):
    """As workers do: far ahead, and on copies."""
    calls = [pickle.loads(pickle.dumps((function, item))) for item in items]
    return (pickle.loads(pickle.dumps(function(item))) for function, item in calls)


def drain(reader):
    batches = []
    try:
        while True:
            batches.append(next(reader))
    except StopIteration as end:
        schema = end.value
    for batch in batches:
        assert batch.features.has_canonical_format
        batch.features.resize(batch.features.shape[0], len(schema.names))
    roles = batches[0].columns
    columns = {role: [value for b in batches for value in b.columns[role]] for role in roles}
    return vstack([batch.features for batch in batches], format="csr"), columns, schema


def read(source):
    assert holds_documents(str(source))
    return drain(reader.read(Request(str(source), JOB, map=pickling_map)))


def classes(source):
    _, columns, _ = read(source)
    return dict(zip(columns["id"], columns.get("label", [""] * len(columns["id"])), strict=True))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def pack(path, files):
    with tarfile.open(path, f"w:{path.suffix[1:].replace('tar', '')}") as tar:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


@given(
    st.lists(st.lists(st.sampled_from(["cat", "Cats", "dog", "emu"])), min_size=1, max_size=8),
    st.integers(1, 8),
)
def test_counts_and_word_order_do_not_depend_on_batches(texts, step):
    parts = [
        words.DocumentBatch(
            [" ".join(text) for text in texts[at : at + step]], {"id": np.arange(8)[at : at + step]}
        )
        for at in range(0, len(texts), step)
    ]
    counts, _, schema = drain(words.count_words(parts, Request("", JOB, map=pickling_map)))
    stems = [[word.lower().rstrip("s") for word in text] for text in texts]
    assert schema.names == tuple(dict.fromkeys(word for text in stems for word in text))
    assert counts.toarray().tolist() == [[t.count(word) for word in schema.names] for t in stems]


def test_an_overlong_text_is_cut_and_reported(monkeypatch):
    monkeypatch.setattr(words, "MAX_CHARACTERS", 7)
    _, _, schema = drain(
        words.count_words([words.DocumentBatch(["a", "cat dog emu"], {})], Request("", JOB))
    )
    assert schema.names == ("a", "cat", "dog")
    assert schema.notes == ("row 1: only its first 7 characters were counted.",)


LAYOUTS = {
    "folders": {"ham/1": "ham", "ham/old/2": "ham", "spam/1": "spam"},
    "wrapped": {"a/b/ham/1": "ham", "a/b/spam/1": "spam", "a/notes": ""},
    "unlabeled": {"1.eml": "", "2.eml": ""},
    "one folder": {"inbox/1": "", "inbox/2": ""},
    "maildir": {".Junk/cur/1": "", "cur/1": "", "new/1": ""},
    "maildirs": {"ham/cur/1": "ham", "ham/new/1": "ham", "spam/new/1": "spam"},
    "new is a class": {"new/1": "new", "old/1": "old"},
    "test is a class": {"misc.test/1": "misc.test", "sci.med/1": "sci.med"},
    "mbox by name": {"ham/1": "ham", "spam.mbox": "spam"},
    "exported": {"ham.mbox/mbox": "ham", "spam.mbox/mbox": "spam"},
}
JUNK = dict.fromkeys([".DS_Store", "README.md", "spam/cmds", "__MACOSX/a/b", ".git/HEAD"], b"x")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_classes_come_from_folders_or_archives_alike(tmp_path, layout):
    files = dict.fromkeys(LAYOUTS[layout], MAIL) | JUNK
    for source in write(tmp_path / "mail", files), pack(tmp_path / "mail.tar.gz", files):
        assert list(classes(source).items()) == list(LAYOUTS[layout].items())


def test_an_mbox_for_each_class(tmp_path):
    write(tmp_path, {"ham": MAIL * 2, "spam.mbox.gz": gzip.compress(MAIL * 2)})
    expected = {"ham#1": "ham", "ham#2": "ham", "spam.mbox.gz#1": "spam", "spam.mbox.gz#2": "spam"}
    assert classes(tmp_path) == expected
    counts, columns, schema = read(tmp_path / "ham")
    assert columns == {"id": ["ham#1", "ham#2"]}
    assert (schema.names, counts.toarray().tolist()) == (("cat", "dog"), [[2, 1], [2, 1]])


def test_mail_that_is_still_being_delivered_is_left(tmp_path):
    write(tmp_path, dict.fromkeys(["cur/1", "tmp/2", "dovecot-uidlist"], MAIL))
    assert classes(tmp_path) == {"cur/1": ""}


def test_a_folder_or_glob_of_archives(tmp_path):
    pack(tmp_path / "2003_ham.tar.bz2", {"ham/1": MAIL, "ham/cmds": b"mv"})
    pack(tmp_path / "spam.tar", {"./1": MAIL})
    assert classes(tmp_path) == classes(tmp_path / "*.tar*") == {"ham/1": "ham", "spam/1": "spam"}


def test_halves_are_chosen_and_never_classes(tmp_path):
    names = ["news-train/a/1", "news-train/b/1", "news-test/a/2", "news-test/b/2"]
    archive = pack(tmp_path / "news.tar.xz", dict.fromkeys(names, MAIL))
    with pytest.raises(InputError, match=r"news\.tar\.xz/news-train as TRAIN"):
        read(archive)
    assert classes(archive / "news-test") == {"a/2": "a", "b/2": "b"}
    assert archives.file_behind(f"{archive}/news-test") == str(archive)
    with pytest.raises(InputError, match="holds no mail"):
        read(archive / "news")


def test_a_url(tmp_path):
    root = f"memory://{tmp_path.name}"
    archive = pack(tmp_path / "all.tar.gz", {"in/ham/1": MAIL, "in/spam/1": MAIL}).read_bytes()
    files = {"in/ham/1": MAIL, "in/spam/1": MAIL, "all.tar.gz": archive}
    fsspec.filesystem("memory").pipe({f"{root}/{name}": data for name, data in files.items()})
    expected = {"ham/1": "ham", "spam/1": "spam"}
    assert classes(f"{root}/in") == classes(f"{root}/all.tar.gz/in") == expected


def test_links_are_followed_once(tmp_path):
    folder = write(tmp_path / "mail", {"ham/1": MAIL, "../elsewhere/1": MAIL})
    (folder / "spam").symlink_to("../elsewhere")
    (folder / "ham/2").symlink_to("1")
    (folder / "ham/up").symlink_to("..")
    assert classes(folder) == {"ham/1": "ham", "ham/2": "ham", "spam/1": "spam"}


def test_links_in_an_archive_never_lead_out_of_it(tmp_path):
    folder = write(tmp_path / "mail", {"1": MAIL, "../secret": MAIL})
    (folder / "2").hardlink_to(folder / "1")
    (folder / "3").symlink_to("1")
    (folder / "4").symlink_to(tmp_path / "secret")
    with tarfile.open(tmp_path / "mail.tar", "w") as tar:
        tar.add(folder, "mail")
    counts, _, schema = read(tmp_path / "mail.tar")
    assert counts.sum(axis=1).tolist() == [3, 3, 3, 0]
    assert "mail/4" in schema.notes[0]


def test_what_cannot_be_read_is_named_and_gets_an_empty_row(tmp_path):
    deep = b"Content-Type: message/rfc822\n\n" * 99
    bad = {"1.eml": deep, "2.eml": b"\0\1", "3.eml.gz": gzip.compress(MAIL)[:30]}
    write(tmp_path, bad | {"5.eml": MAIL})
    (tmp_path / "4.eml").symlink_to("gone")
    counts, columns, schema = read(tmp_path)
    assert counts.sum(axis=1).tolist() == [0, 0, 0, 0, 3]
    assert [note.partition(":")[0] for note in schema.notes] == columns["id"][:4]


@pytest.mark.parametrize("name", ["mail.tar", "mail.tar.gz", "mail.tar.bz2", "mail.tar.xz"])
def test_an_archive_cut_short_is_refused(tmp_path, name):
    archive = pack(tmp_path / name, {str(number): MAIL for number in range(20)})
    archive.write_bytes(archive.read_bytes()[: 1024 if name == "mail.tar" else -20])
    with pytest.raises(InputError, match="cannot be read as a tar archive"):
        read(archive)


def test_archives_past_the_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 2**20)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(pack(tmp_path / "bomb.tar.gz", {"1": bytes(2**23)}))
    with pytest.raises(InputError, match="header is longer than"):
        read(pack(tmp_path / "names.tar", {"n" * 10**5: MAIL}))
    with pytest.raises(InputError, match="holds tables"):
        read(pack(tmp_path / "tables.tar", {"part.csv": b"1,2\n"}))


@pytest.mark.parametrize(
    ("content", "is_document"),
    [
        (MAIL, True),
        (b"A fine film, well acted, if long.", True),
        (b"Dear Ann,\n\nThanks for the book. See you on Friday\n\nBob\n", True),
        ("Grüße aus München\nund bis bald, Anna\n".encode("utf-16"), True),
        (b"1 2 3\n", False),
        (b"+1 3:1 9:0.5\n-1 1:1\n", False),
        (b"Survey\nname;color\nann;red\nbob;blue\n", False),
        (b'text,label\n"Hi, you",ham\nWin,spam\n', False),
        (b"ham\tSee you\nspam\tWin a prize now\n", False),
        ("a\tb\nx\ty\n".encode("utf-16"), False),
        (b"@relation r\n@attribute a {x,y}\n@data\nx\n", False),
        (b"PAR1\0\0", False),
    ],
)
def test_documents_are_told_from_tables(tmp_path, content, is_document):
    write(tmp_path, {"part-0.txt": content, "part-1": gzip.compress(content), "_SUCCESS": b""})
    for source in tmp_path, tmp_path / "part-0.txt", tmp_path / "part-1":
        assert holds_documents(str(source)) == is_document


def test_public_files_are_told_apart(public_data):
    tables = ["pendigits/*.tra", "sms_spam/SMS*", "adult/*.gz", "libsvm/[ah]*", "inf442/*.gz"]
    assert not any(holds_documents(str(f)) for glob in tables for f in public_data.glob(glob))
    assert sum(holds_documents(str(f)) for f in public_data.glob("inf442/*Sample*")) == 4


def test_the_default_settings_detect_spam(public_data):
    counts, columns, schema = read(public_data / "spamassassin/spamassassin.tar.xz")
    sizes = {"easy_ham": 2500, "easy_ham_2": 1400, "hard_ham": 250, "spam": 500, "spam_2": 1396}
    assert (Counter(columns["label"]), schema.notes) == (sizes, ())
    is_spam = np.char.startswith(columns["label"], "spam")
    train = np.arange(len(is_spam)) % 5 != 4
    learned = Vocabulary.learn(schema.names, document_counts(counts[train]), train.sum(), Text())
    features = learned.encoder(schema.names)(counts)
    nearest = np.argsort(-(features[~train] @ features[train].T).toarray())[:, :5]
    said, truth = is_spam[train][nearest].mean(axis=1) > 0.5, is_spam[~train]
    assert 2 * (said & truth).sum() / (said.sum() + truth.sum()) >= 0.975


def test_chinese_mails_share_the_words_of_a_shared_phrase(read, tmp_path):
    texts = {"ham/1": "明天下午开会", "ham/2": "请于下午开会前到", "spam/1": "免费代开发票"}
    for name, text in texts.items():
        (tmp_path / "mail" / name).parent.mkdir(parents=True, exist_ok=True)
        header = "Content-Type: text/plain; charset=gb2312\n\n"
        (tmp_path / "mail" / name).write_text(header + text, encoding="gbk")
    seen = read(tmp_path / "mail")
    counts = seen.x[:, [":" not in word for word in seen.schema.names]]
    assert (counts @ counts[0]).tolist() == [5, 3, 0]
