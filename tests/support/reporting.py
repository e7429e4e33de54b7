"""What the tests of the report share: small tables, runs on them, and a plain reading of a page."""

import csv
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

import knndist
from knndist.report.command import write_report


def write_table(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def disc(rows, width=3, seed=0, names=("in", "out")):
    """Columns a, b, …, and a label that says, with noise, whether (a, b) lies in the unit disc."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(width, rows))
    outside = np.hypot(x[0], x[1]) + random.normal(0, 0.2, rows) > 1
    return dict(zip("abcdef", x, strict=False)) | {"label": np.array(names)[outside * 1]}


def job_on(folder, train, test=None, **sections):
    test = test and write_table(folder / "test.csv", test)
    train = write_table(folder / "train.csv", train)
    return knndist.Job(train=train, test=test, out=folder / "run", **sections)


def reported(job, features=None):
    knndist.run(job)
    return Page(job.out, features)


class Page(HTMLParser):
    """Writes the report and reads it: all its `text`, and each of its `sections` by id."""

    def __init__(self, folder, features=None):
        super().__init__()
        self.line = write_report(str(folder), features)
        self.path = Path(folder, "report.html")
        self.html = self.path.read_text(encoding="utf-8")
        self.tags, self._pieces, self._section = set(), {"top": []}, "top"
        self.feed(self.html)
        self.sections = {id: " ".join("".join(text).split()) for id, text in self._pieces.items()}
        self.text = " ".join(self.sections.values())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "section":
            self._section = dict(attributes)["id"]
        self._pieces.setdefault(self._section, []).append(" " * (tag not in ("bdi", "span")))

    def handle_data(self, text):
        if self.cdata_elem != "style":
            self._pieces[self._section].append(text)
