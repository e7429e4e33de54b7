"""Time `knndist classify` on raw mail beside a script with email, PyStemmer and scikit-learn.

    python -m benchmarks.spam CORPUS

CORPUS is the SpamAssassin corpus, as a tar archive or a folder of them. Every fifth mail in path
order is held out. Each contender runs as a new process, so imports and start-up are counted.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEADERS = (
    *("from", "to", "reply-to", "message-id", "list-id"),
    *("content-type", "x-mailer", "user-agent", "x-priority"),
)
REPLACEMENTS = (
    (r"<[^<>]+>", " "),
    (r"https?://\S*", "httpaddr"),
    (r"\S+@\S+", "emailaddr"),
    (r"\d+", "number"),
    (r"\$+", "dollar"),
)


def script(train: Path, test: Path) -> float:
    """The same job as one would write it by hand. Returns the F-score."""
    import email

    import Stemmer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import f1_score
    from sklearn.neighbors import KNeighborsClassifier

    stemmer = Stemmer.Stemmer("porter")

    def words(path: Path) -> list[str]:
        message = email.message_from_bytes(path.read_bytes())
        text = str(message.get("subject", ""))
        for part in message.walk():
            if part.get_content_maintype() == "text":
                text += "\n" + part.get_payload(decode=True).decode("latin-1")
        text = text.lower()
        for pattern, replacement in REPLACEMENTS:
            text = re.sub(pattern, replacement, text)
        found = stemmer.stemWords(re.findall("[a-z]+", text))
        for name in HEADERS:
            value = re.sub(r"\d+", "number", str(message.get(name, "")).lower())
            found += [f"{name}:{word}" for word in re.findall("[a-z]+", value)]
        return found

    known, unknown = sorted(train.glob("*/*")), sorted(test.glob("*/*"))
    vectorizer = TfidfVectorizer(analyzer=words, binary=True, min_df=3)
    model = KNeighborsClassifier(5, metric="cosine", n_jobs=-1)
    model.fit(vectorizer.fit_transform(known), [path.parent.name for path in known])
    predicted = model.predict(vectorizer.transform(unknown))
    return f1_score([path.parent.name for path in unknown], predicted, pos_label="spam")


def split(corpus: str, folder: Path) -> None:
    from knndist.data.archives import all_files
    from knndist.data.formats.mail.folders import labeled

    with all_files(corpus) as files:
        for number, (file, label) in enumerate(labeled(files, corpus), 1):
            half = "train" if number % 5 else "test"
            path = folder / half / ("spam" if "spam" in label else "ham") / f"{number:05}"
            path.parent.mkdir(parents=True, exist_ok=True)
            with file.open() as content:
                path.write_bytes(content.read())


def timed(*command: str | Path) -> tuple[float, float]:
    start = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, json.loads(printed)["f_score"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--repeats", type=int, default=3, help="the best run counts")
    parser.add_argument("--script", action="store_true", help="run only the script, on a split")
    arguments = parser.parse_args()
    if arguments.script:
        folder = Path(arguments.corpus)
        print(json.dumps({"f_score": script(folder / "train", folder / "test")}))
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        split(arguments.corpus, folder)
        knndist = Path(sys.executable).with_name("knndist")
        classify = (knndist, "classify", folder / "train", folder / "test", "--json", "--out")
        runs: dict[str, list[tuple[float, float]]] = {"script": [], "knndist": []}
        for repeat in range(arguments.repeats):
            runs["script"].append(timed(sys.executable, __file__, "--script", folder))
            runs["knndist"].append(timed(*classify, folder / f"run{repeat}"))
    for name, results in runs.items():
        print("{:8} {:6.2f} s   F-score {:.4f}".format(name, *min(results)))
    print(f"knndist is {min(runs['script'])[0] / min(runs['knndist'])[0]:.2f} times as fast")


if __name__ == "__main__":
    main()
