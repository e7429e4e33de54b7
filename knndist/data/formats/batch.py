"""The interface of the readers: each takes a `Request`, and yields `Batch`es of rows."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, Self, TypeVar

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
    """Weights as floats, and the other roles as text. An empty text is a missing value."""

    details: dict[str, Array] = field(default_factory=dict)
    """For documents: the texts `message_id`, `sender`, `subject` and `content_hash`."""

    name: str = ""
    """The file that the rows of a table came from."""


Batches = Generator[Batch, None, Schema]
"""A reader yields its rows, and then returns their schema."""


class WithSchema(Generic[T]):
    """Lets a `for` loop run over a reader, and keeps the schema that the reader returns."""

    schema: Schema

    def __init__(self, reader: Generator[T, None, Schema]) -> None:
        self._reader = reader

    def __iter__(self) -> Generator[T, None, None]:
        self.schema = yield from self._reader


class OrderedMap(Protocol):
    """Like `map`, but it may run on the cluster's workers, a few items ahead of the caller."""

    def __call__(self, function: Callable[[T], R], items: Iterable[T], /) -> Iterator[R]: ...


@dataclass(frozen=True)
class Request:
    """What to read, and how."""

    source: str
    """A path, URL or pattern. With `data`, it is only the name that messages use."""

    job: Job
    """Readers use its `input` section, and `search.exclude`."""

    like: Schema | None = None
    """For a test set, the schema of the training set."""

    map: OrderedMap = map
    data: Any = field(default=None, compare=False, repr=False)
    """Rows in memory: a data frame, an Arrow table, an AnnData, an array, or texts or mails."""

    files: Sequence[str] | None = None
    """Read only these of the source's files of tables or arrays, as `sources.parts` names them."""

    skip: Callable[[str, str, str], bool] | None = None
    """Says whether to leave a document out, given its content hash, its label and its id.

    It is called once for each document, in row order, before the document is parsed.
    """

    def with_input(self, **settings: object) -> Self:
        """Return a copy in which these keys of `[input]` are replaced."""
        changed = self.job.input.model_copy(update=settings)
        return replace(self, job=self.job.model_copy(update={"input": changed}))
