"""From labels as they were written to the classes that are voted on."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from knndist.errors import InputError, listing
from knndist.job import Job
from knndist.schema import folded

MOST_CLASSES = 5000
"""The confusion matrix grows with its square."""

_USUAL_POSITIVES = ("1", "spam", "true", "yes")


def as_text(label: object) -> str:
    """Empty for a row without a label. 1.0 in a float array is the class 1."""
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    if isinstance(label, bool):
        return str(label).lower()
    if isinstance(label, float):
        return "" if math.isnan(label) else str(int(label) if label.is_integer() else label)
    return "" if label is None else str(label)


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def in_order(names: Iterable[str]) -> list[str]:
    """Number-like names sort as numbers, before the others."""
    return sorted(names, key=lambda name: (as_number(name) is None, as_number(name) or 0, name))


@lru_cache(2 * MOST_CLASSES)
def _loosely(name: str) -> str:
    """Equal for spellings of one label: Spam and spam, or +1, 1.0 and 1, but not 007 and 7."""
    number = as_number(name)
    respelt = number is not None and ("." in name or "+" in name)
    return as_text(number) if respelt else folded(name)


def spelt_as(name: str, known: Iterable[str]) -> str:
    """The one known name that it is a spelling of, or else itself."""
    if name in known:
        return name
    alike = [other for other in known if _loosely(other) == _loosely(name)]
    return alike[0] if len(alike) == 1 else name


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    of_label: dict[str, int]
    sizes: tuple[int, ...]
    """In the training set. A class that only test rows have gets no votes."""

    positive: int | None
    negative: int | None

    @classmethod
    def learn(cls, train: Mapping[str, int], test: Iterable[str], job: Job) -> Self:
        """`train` counts the rows of each label."""
        renamed = _renaming(job, [*train, *test])
        sizes: Counter[str] = Counter()
        for label, count in train.items():
            sizes[renamed[label]] += count
        _refuse_respellings(sizes.keys() - job.input.classes.keys(), job.train)
        renamed |= {label: spelt_as(renamed[label], sizes) for label in test}
        _refuse_strangers({renamed[label] for label in test}, sizes, job)

        names = in_order(set(renamed.values()))
        positive = _positive(sizes, names, job)
        if positive is not None and 2 not in (len(sizes), len(names)):
            names = [f"not {positive}", positive]
            renamed = {label: names[name == positive] for label, name in renamed.items()}
            sizes = Counter({names[0]: sizes.total() - sizes[positive], positive: sizes[positive]})
        places = {name: place for place, name in enumerate(names)}
        negative = max(
            (name for name in names if name != positive), key=sizes.__getitem__, default=""
        )
        return cls(
            names=tuple(names),
            of_label={label: places[name] for label, name in renamed.items()},
            sizes=tuple(sizes[name] for name in names),
            positive=None if positive is None else places[positive],
            negative=None if positive is None else places[negative],
        )

    def weights(self, asked: str | Mapping[str, float] | None) -> list[float]:
        if asked == "balanced":
            mean = sum(self.sizes) / sum(size > 0 for size in self.sizes)
            return [mean / max(size, 1) for size in self.sizes]
        given = asked if isinstance(asked, Mapping) else {}
        weights = {_named(name, self.names, "vote.class_weight"): given[name] for name in given}
        return [weights.get(name, 1.0) for name in self.names]


def _renaming(job: Job, labels: list[str]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for name, members in job.input.classes.items():
        for member in (spelt_as(member, labels) for member in members):
            if merged.setdefault(member, name) != name:
                raise InputError(
                    f"input.classes puts {member!r} in both {merged[member]!r} and {name!r}. "
                    "Keep it in one."
                )
    return {label: merged.get(label, label) for label in labels}


def _refuse_respellings(names: Iterable[str], source: str) -> None:
    """Single letters are exempt: a and A are two classes of handwriting."""
    spellings = defaultdict(list)
    for name in sorted(names):
        if len(name) > 1 or not name.isalpha():
            spellings[_loosely(name)].append(name)
    for one, other, *_ in (alike for alike in spellings.values() if len(alike) > 1):
        raise InputError(
            f"{source} has the labels {one!r} and {other!r}, which may be one class or two. Say "
            f'which in input.classes: {{"{one}" = ["{other}"]}} merges them, and '
            f'{{"{one}" = ["{one}"]}} keeps them apart.'
        )


def _refuse_strangers(test: set[str], train: Mapping[str, int], job: Job) -> None:
    if test and not test & train.keys():
        raise InputError(
            f"no label in {job.test} ({listing(in_order(test))}) is a class of {job.train} "
            f"({listing(in_order(train))}). Say which belong together in input.classes."
        )


def _named(name: str, names: Iterable[str], key: str) -> str:
    found = spelt_as(name, names)
    if found not in names:
        raise InputError(f"{key} names {name!r}, but the classes are {listing(in_order(names))}.")
    return found


def _positive(sizes: Mapping[str, int], names: list[str], job: Job) -> str | None:
    if job.vote.positive is not None:
        return _named(job.vote.positive, sizes, "vote.positive")
    if len(sizes) != 2:
        if job.vote.threshold != 0.5:
            raise InputError(
                f"a threshold needs a positive class, but {job.train} has {len(sizes):,} classes "
                f"({listing(in_order(sizes))}). Name one in vote.positive."
            )
        return None
    both = [name for name in reversed(names) if name in sizes]
    usual = [name for name in both if _loosely(name) in _USUAL_POSITIVES]
    return usual[0] if len(usual) == 1 else min(both, key=sizes.__getitem__)
