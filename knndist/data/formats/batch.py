"""The one interface between users' files and the store."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

from knndist.config.job import Job
from knndist.data.schema import Role, Schema
from knndist.rows.blocks import Array, Block

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a source."""

    features: Block
    """All dense or all sparse. A later sparse batch may be wider than the ones before it."""

    columns: dict[Role, Array] = field(default_factory=dict)
    """Weights as floats, the rest as text; an empty text means that the row has none."""


Batches = Generator[Batch, None, Schema]
"""A reader yields its rows, then returns what it found the columns to mean."""


class OrderedMap(Protocol):
    """Like `map`, but perhaps on the cluster's workers, and only a few items ahead."""

    def __call__(self, function: Callable[[T], R], items: Iterable[T], /) -> Iterator[R]: ...


@dataclass(frozen=True)
class Request:
    source: str
    job: Job
    """Readers heed its `input` and `text` sections."""

    like: Schema | None = None
    """For a test set: how the training set was read."""

    map: OrderedMap = map

    def with_input(self, **settings: object) -> Self:
        """Return a copy in which these keys of `[input]` are replaced."""
        changed = self.job.input.model_copy(update=settings)
        return replace(self, job=self.job.model_copy(update={"input": changed}))
