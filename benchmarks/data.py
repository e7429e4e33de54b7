"""The data sets of the benchmarks. Real ones come from where users get them."""

import gzip
import os
import tarfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import platformdirs

FASHION = Path(os.environ.get("KNNDIST_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CACHE = Path(platformdirs.user_cache_dir("knndist-benchmarks"))
WALLPAPERS = Path("/usr/share/backgrounds"), Path("/usr/share/wallpapers")


def cached(name, make):
    """Return the array that `make` returns, which is computed only once on this machine."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path.with_suffix(".part.npy"), make())
        path.with_suffix(".part.npy").replace(path)
    return np.load(path)


def fashion_mnist():
    """train, its labels, test, its labels; from Debian's dataset-fashion-mnist."""

    def read(name, header):
        content = gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header).copy()

    return tuple(
        array
        for part in ("train", "t10k")
        for array in (
            read(f"{part}-images-idx3", 16).reshape(-1, 784),
            read(f"{part}-labels-idx1", 8),
        )
    )


def gaussian(train_rows, test_rows, width, seed=0):
    random = np.random.default_rng(seed)
    return tuple(random.standard_normal((n, width), np.float32) for n in (train_rows, test_rows))


def public(name):
    return Path(os.environ["KNNDIST_TEST_DATA"]) / name


def split(rows, test_rows):
    order = np.random.default_rng(0).permutation(rows.shape[0])
    return rows[np.sort(order[test_rows:])], rows[order[:test_rows]]


def glove():
    rows = np.load(public("glove_6b_50d") / "glove_6b_50d_first200k_f16.npy")
    return split(rows.astype(np.float32), 10_000)


def newsgroups():
    """The training posts and the test posts."""
    posts = {"train": {}, "test": {}}
    with tarfile.open(public("newsgroups20") / "20news-bydate.tar.xz") as archive:
        for member in archive:
            if member.isfile():
                part = "train" if "bydate-train" in member.name else "test"
                posts[part][member.name] = archive.extractfile(member).read().decode("latin-1")
    return [[part[name] for name in sorted(part)] for part in posts.values()]


def tfidf():
    from sklearn.feature_extraction.text import TfidfVectorizer

    train, test = newsgroups()
    vectorizer = TfidfVectorizer(min_df=2, dtype=np.float32)
    return vectorizer.fit_transform(train), vectorizer.transform(test)


def minilm(passages=60_000, words=24):
    """all-MiniLM-L6-v2 embeddings of newsgroup passages. They take minutes, so they are kept."""

    def embed():
        bodies = (post.partition("\n\n")[2].split() for part in newsgroups() for post in part)
        texts = [
            " ".join(body[at : at + words])
            for body in bodies
            for at in range(0, min(len(body), 5 * words) - words + 1, words)
        ]
        return _embedded(texts[:passages])

    return split(cached(f"minilm-{passages}", embed), 6000)


def _embedded(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model = "Xenova/all-MiniLM-L6-v2"
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(48)
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    lengths, rows = np.array(list(map(len, tokens))), np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # batches of one length need no padding
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, len(alike) // 64 + 1):
            ids = np.array([tokens[at] for at in batch])
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            rows[batch] = session.run(None, feed)[0].mean(axis=1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def flights():
    """Return nycflights13 with standardized numbers, and one-hot carriers and origins."""

    def encode():
        import pandas as pd

        path = distribution("nycflights13").locate_file("nycflights13/data/flights.csv.zip")
        table = pd.read_csv(path).dropna()
        numbers = table.select_dtypes("number").drop(columns=["year", "flight"])
        categories = pd.get_dummies(table[["carrier", "origin"]])
        columns = (numbers - numbers.mean()) / numbers.std(), categories
        return np.ascontiguousarray(np.hstack(columns), np.float32)

    return cached("flights", encode)


def patches(rows):
    """Return 3 × 3 color blocks of Debian's mate-backgrounds, and the photograph of each."""

    def cut():
        import cv2

        blocks = []
        for number, path in enumerate(sorted((WALLPAPERS[0] / "mate/nature").glob("*.jpg"))):
            image = cv2.imread(str(path))
            down, across = image.shape[0] // 3, image.shape[1] // 3
            grid = image[: 3 * down, : 3 * across].reshape(down, 3, across, 9).swapaxes(1, 2)
            blocks.append(np.insert(grid.reshape(-1, 27), 27, number, axis=1))
        return np.random.default_rng(0).permutation(np.vstack(blocks))

    table = cached("patches", cut)[:rows]
    return table[:, :27].astype(np.float32), table[:, 27]


def sift():
    """Return OpenCV's SIFT descriptors of Debian's wallpapers, in one size of each."""

    def describe():
        import cv2

        paths = sorted(path for folder in WALLPAPERS for path in folder.rglob("*.jpg"))
        paths = [path for path in paths if not path.is_symlink() and path.stat().st_size >= 200_000]
        one_size = {str(path).split("/contents/")[0]: path for path in reversed(paths)}
        detector, found = cv2.SIFT_create(contrastThreshold=0.02), []
        for path in sorted(one_size.values()):
            image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
            factor = min(1, 2560 / max(image.shape))
            image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
            found.append(detector.detectAndCompute(image, None)[1])
        return np.vstack([rows for rows in found if rows is not None]).astype(np.uint8)

    return cached("sift", describe).astype(np.float32)


def principal_components(rows, count):
    centered = rows - rows.mean(axis=0, dtype=np.float32)
    return centered @ np.linalg.eigh(centered.T @ centered)[1][:, : -count - 1 : -1]
