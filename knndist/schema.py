"""What the columns of a data set mean. Readers find it out, and stores keep it."""

from typing import Literal

from pydantic import BaseModel

Role = Literal["label", "id", "weight", "group"]
"""What a column can be other than a feature."""


class Schema(BaseModel, frozen=True):
    """Describes X as it was read. Nothing here is learnt, so sets can be ingested apart."""

    kind: Literal["table", "words", "indexed"] = "table"
    """`words`: X counts the words in `names`, per document. `indexed`: X ends at the highest
    column that its file mentions, as in svmlight, so two sets may differ in width."""

    names: tuple[str, ...] | None = None
    """One name for each column of X. None for a bare array."""

    headed: bool = False
    """The names are the user's own, to be matched by name; else "1", "2", … by place."""

    categories: dict[int, tuple[str, ...]] = {}
    """For each categorical column of X, the values that its codes 0, 1, … stand for."""

    gaps: int = 0
    """How many cells were empty. X holds NaN for them."""

    roles: dict[Role, str] = {}
    """The name of the column that played each role."""

    ignored: tuple[str, ...] = ()

    notes: tuple[str, ...] = ()
    """What the user should know about the reading, such as a mail that was unreadable."""
