import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array, vstack
from sklearn.feature_extraction.text import TfidfTransformer

from knndist.config.job import Text
from knndist.data.text.stems import stem, tokens
from knndist.errors import InputError
from knndist.features.vocabulary import Vocabulary, document_counts

WORDS = ("emu", "cat", "run", "dog")
COUNTS = arrays(np.float32, (6, 4), elements=st.sampled_from([0, 0, 1, 2, 700]))
WEIGHTINGS = st.sampled_from(["idf", "tfidf", "binary"])


def learn(counts, words=WORDS, **settings):
    text = Text(min_count=1).model_copy(update=settings)
    return Vocabulary.learn(words, document_counts(csr_array(counts)), len(counts), text)


@given(COUNTS, COUNTS, WEIGHTINGS, st.permutations(range(4)))
def test_features_agree_with_scikit_learn(train, test, weighting, order):
    train[:2, 0] = 1
    kept = [column for column in np.argsort(WORDS) if np.count_nonzero(train[:, column]) >= 2]
    vocabulary = learn(train, weighting=weighting, min_count=2)
    assert vocabulary.words == tuple(WORDS[column] for column in kept)

    encode = vocabulary.encoder([*(WORDS[column] for column in order), "unseen"])
    features = encode(csr_array(np.column_stack([test[:, order], np.ones(6)])))
    expected = test[:, kept] if weighting == "tfidf" else 1.0 * (test[:, kept] > 0)
    if weighting != "binary":
        oracle = TfidfTransformer(sublinear_tf=True).fit(train[:, kept])
        expected = oracle.transform(expected).toarray()
    assert (features.dtype, features.has_canonical_format) == (np.float32, True)
    np.testing.assert_allclose(features.toarray(), expected, rtol=1e-6)


@given(COUNTS, WEIGHTINGS, st.integers(0, 6))
def test_chunks_change_no_bit(counts, weighting, cut):
    counts[0, 0] = 1
    chunks = [csr_array(counts[:cut]), csr_array(counts[cut:])]
    assert sum(map(document_counts, chunks)).tolist() == (counts > 0).sum(axis=0).tolist()
    encode = pickle.loads(pickle.dumps(learn(counts, weighting=weighting).encoder(WORDS)))
    assert (vstack([encode(chunk) for chunk in chunks]) != encode(counts)).nnz == 0


@pytest.mark.parametrize(
    "content",
    [
        b"run\nzebra\ncat\n",
        b"1\trun\r\n2\tzebra\r\n\r\n3\tcat\r\n4\tcat",
        b'\xef\xbb\xbf"Running",12\nZebra,3\ncats,1\n,\n',
        "run\nzebra\ncat\n".encode("utf-16"),
    ],
)
def test_a_given_list_keeps_its_order(tmp_path, content):
    (tmp_path / "words.txt").write_bytes(content)
    vocabulary = learn(np.eye(4), vocabulary=str(tmp_path / "words.txt"), min_count=9)
    assert vocabulary.words == ("run", "zebra", "cat")


@pytest.mark.parametrize(
    ("content", "message"),
    [("cat\ntwo words", "line 2"), ("zebra", "none of its words"), (None, "No such file")],
)
def test_a_wrong_list_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "words.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        learn(np.eye(4), vocabulary=str(tmp_path / "words.txt"))


def test_listed_words_lose_their_accents_as_the_texts_do(tmp_path):
    (tmp_path / "words.txt").write_text("Cafés\nrunning\n", encoding="utf-8")
    vocabulary = learn(np.eye(2), ("run", "cafe"), vocabulary=str(tmp_path / "words.txt"))
    assert vocabulary.words == ("cafe", "run")


def test_a_vocabulary_without_words_is_refused():
    with pytest.raises(InputError, match="min_count = 2"):
        learn(np.eye(4), min_count=2)


def test_the_course_vocabulary(public_data):
    folder = public_data / "inf442"
    words = sorted(set(map(stem, tokens((folder / "emailSample1.txt").read_text()))))
    counts = np.ones((1, len(words)))
    vocabulary = learn(counts, words, vocabulary=str(folder / "vocab.txt"), weighting="binary")
    assert vocabulary.words == tuple((folder / "vocab.txt").read_text().split()[1::2])
    features = vocabulary.encoder(words)(counts)
    assert (features.shape, features.sum()) == ((1, 1899), 45)


def test_a_list_is_read_in_its_encoding_and_cut_as_the_texts_are(tmp_path):
    (tmp_path / "words.txt").write_text("免费发\n", encoding="gbk")
    settings = Text(vocabulary=str(tmp_path / "words.txt"))
    vocabulary = Vocabulary.learn(("费发", "免费", "你好"), np.ones(3), 3, settings, "gbk")
    assert vocabulary.words == ("免费", "费发")
