"""A data set in Zarr: a group with X and perhaps y, or a bare array. It is only read."""

from dataclasses import dataclass, field

import zarr

from knndist.errors import InputError, listing
from knndist.rows import LazyRows
from knndist.schema import Role, Schema
from knndist.storage import files
from knndist.storage.arrays import StoredArray, open_node, own_facts


@dataclass(frozen=True)
class Dataset:
    name: str
    """What messages call it: the source as the user gave it."""

    features: LazyRows
    stamp: str
    """Changes when the features may have: it covers their files and the choice of columns."""

    schema: Schema = field(default_factory=Schema)
    columns: dict[Role, LazyRows] = field(default_factory=dict)
    """One value a row, of any type. An empty text or NaN means that the row has none."""

    @property
    def rows(self) -> int:
        return self.features.shape[0]

    @property
    def width(self) -> int:
        return self.features.shape[1]


def open_dataset(url: str) -> Dataset | None:
    """The data set at `url`, or None if that is not a Zarr store."""
    node = open_node(files.absolute(url))
    if node is None:
        return None
    x = node if isinstance(node, zarr.Array) else node.get("X")
    if not isinstance(x, zarr.Array):
        raise InputError(f"{url} has no array named X. It holds {listing(node.keys())}.")
    features = StoredArray.of(x)
    y = None if isinstance(node, zarr.Array) else node.get("y")
    return Dataset(
        name=url,
        features=features,
        stamp=files.stamp(features.url),
        schema=Schema(**own_facts(node).get("schema", {})),
        columns={"label": StoredArray.of(y)} if isinstance(y, zarr.Array) else {},
    )
