"""From labels as they were written to the classes that are voted on."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from knndist.config.job import Job, source_name
from knndist.data.matching import Matcher, loose_key, match_key
from knndist.data.schema import DecimalMark
from knndist.errors import InputError, quoted_list

MAX_CLASSES = 1_000_000
"""The limit on classes, whose names are held in memory."""

_USUAL_POSITIVES = ("1", "spam", "true", "yes")


class NoCommonClassError(InputError):
    """None of a test set's labels is a class of the training set."""


def as_number(text: str, decimal: DecimalMark = None) -> float | None:
    try:
        number = float(text.replace(",", ".") if decimal == "," else text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def in_order(names: Iterable[str], decimal: DecimalMark = None) -> list[str]:
    """Sort names. Those that look like numbers come first, in numerical order."""
    numbers = {name: as_number(name, decimal) for name in names}
    return sorted(numbers, key=lambda name: (numbers[name] is None, numbers[name] or 0, name))


def match_label(name: str, known: Matcher, decimal: DecimalMark = None) -> str:
    """Return the one known name that `name` is a spelling of, or else `name` itself."""
    return known.find(name, decimal) or name


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    of_label: dict[str, int]
    sizes: tuple[int, ...]
    """How many training rows each class has. A class that only test rows have gets no votes."""

    positive: int | None
    negative: int | None
    unfolded: dict[str, int]
    """As `of_label`, but without joining the other classes into one against the positive class."""

    decimal: DecimalMark = None
    """The decimal mark of the training set, by which `1,0` may be the class 1."""

    @classmethod
    def learn(
        cls,
        train: Mapping[str, int],
        test: Iterable[str],
        job: Job,
        decimals: tuple[DecimalMark, DecimalMark] = (None, None),
    ) -> Self:
        """Return the classes that these labels form under the job's settings.

        `train` counts the rows of each label. `decimals` holds the two sets' decimal marks.
        """
        renamed = _renaming(job, train, decimals[0])
        sizes: Counter[str] = Counter()
        for label, count in train.items():
            sizes[renamed[label]] += count
        _refuse_respellings(
            sizes.keys() - job.input.classes.keys(), source_name(job.train), decimals[0]
        )
        renamed |= _matched(list(test), renamed, job, decimals)
        _refuse_strangers({renamed[label] for label in test}, sizes, job)

        names = in_order(renamed.values(), decimals[0])
        places = {name: place for place, name in enumerate(names)}
        unfolded = {label: places[name] for label, name in renamed.items()}
        positive = _positive(sizes, names, job, decimals[0])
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
            unfolded=unfolded,
            decimal=decimals[0],
        )

    def weights(self, asked: str | Mapping[str, float] | None) -> list[float]:
        if asked == "balanced":
            mean = sum(self.sizes) / sum(size > 0 for size in self.sizes)
            return [mean / max(size, 1) for size in self.sizes]
        given = asked if isinstance(asked, Mapping) else {}
        weights = {
            _named(name, self.names, "vote.class_weight", self.decimal): given[name]
            for name in given
        }
        return [weights.get(name, 1.0) for name in self.names]


def _matched(
    test: list[str], train: dict[str, str], job: Job, decimals: tuple[DecimalMark, DecimalMark]
) -> dict[str, str]:
    """Return the class of each test label. `train` holds the class of each training label."""
    known = Matcher(dict.fromkeys([*train, *train.values()]), decimals[0])
    renamed, matched = _renaming(job, [*train, *test], decimals[1]), {}
    first_spelling: dict[str, str] = {}
    for label in test:
        name = renamed[label]
        if label in train:
            matched[label] = train[label]
        elif name != label or name in job.input.classes:
            matched[label] = match_label(name, known)
        elif alike := {train.get(one, one) for one in known.candidates(label, decimals[1])}:
            matched[label] = alike.pop() if len(alike) == 1 else label
        else:
            matched[label] = first_spelling.setdefault(match_key(label, decimals[1]), label)
    return matched


def _renaming(job: Job, labels: Collection[str], decimal: DecimalMark) -> dict[str, str]:
    merged: dict[str, str] = {}
    known = Matcher(labels, decimal)
    for name, members in job.input.classes.items():
        for member in (match_label(member, known, decimal) for member in members):
            if merged.setdefault(member, name) != name:
                raise InputError(
                    f"input.classes puts {member!r} in both {merged[member]!r} and {name!r}. "
                    "Keep it in one."
                )
    return {label: merged.get(label, label) for label in labels}


def _refuse_respellings(names: Iterable[str], source: str, decimal: DecimalMark) -> None:
    for one, other, *_ in Matcher(sorted(names), decimal).lookalikes():
        raise InputError(
            f"{source} has the labels {one!r} and {other!r}, which may be one class or two. Say "
            f'which in input.classes: {{"{one}" = ["{other}"]}} merges them, and '
            f'{{"{one}" = ["{one}"]}} keeps them apart.'
        )


def _refuse_strangers(test: set[str], train: Mapping[str, int], job: Job) -> None:
    if test and not test & train.keys():
        raise NoCommonClassError(
            f"no label in {source_name(job.test)} ({quoted_list(in_order(test))}) is a class of "
            f"{source_name(job.train)} ({quoted_list(in_order(train))}). Say which belong "
            "together in input.classes."
        )


def _named(name: str, names: Collection[str], key: str, decimal: DecimalMark) -> str:
    found = match_label(name, Matcher(names, decimal), decimal)
    if found not in names:
        raise InputError(
            f"{key} names {name!r}, but the classes are {quoted_list(in_order(names))}."
        )
    return found


def _positive(
    sizes: Mapping[str, int], names: list[str], job: Job, decimal: DecimalMark
) -> str | None:
    if job.vote.positive is not None:
        return _named(job.vote.positive, sizes, "vote.positive", decimal)
    if len(sizes) != 2:
        if job.vote.threshold != 0.5:
            raise InputError(
                f"a threshold needs a positive class, but {source_name(job.train)} has "
                f"{len(sizes):,} classes ({quoted_list(in_order(sizes))}). Name one in "
                "vote.positive."
            )
        return None
    both = [name for name in reversed(names) if name in sizes]
    usual = [name for name in both if loose_key(name, decimal) in _USUAL_POSITIVES]
    return usual[0] if len(usual) == 1 else min(both, key=sizes.__getitem__)
