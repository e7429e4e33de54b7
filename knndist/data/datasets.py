"""A data set held as arrays: a group with X and perhaps y, AnnData, or a bare array."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from knndist.data.schema import (
    ROLE_KEYS,
    Role,
    Schema,
    find_column,
    usual_column,
)
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import LazyRows
from knndist.storage import anndata, files
from knndist.storage.arrays import own_metadata
from knndist.storage.packing import unpacked_bits
from knndist.storage.trees import Node, Tree, open_zarr

ROLE_ARRAYS: dict[Role, str] = {role: role for role in ROLE_KEYS} | {"label": "y"}
"""The array in which a knndist store keeps each role."""

DETAILS = ("message_id", "sender", "subject", "content_hash")

COLUMN_ARRAYS: dict[str, str] = {name: name for name in (*ROLE_KEYS, *DETAILS)} | {"label": "y"}
"""The same for every column beside the features."""

SCHEMA_ARRAY = "schema"
"""The schema is JSON in an array of bytes, since attributes are small and have no checksum."""


@dataclass(frozen=True)
class Dataset:
    name: str
    """What messages call it: the source as the user gave it."""

    features: LazyRows
    digest: str = ""
    """A digest of the features and the choice of columns. Only a job's inputs have one."""

    schema: Schema = field(default_factory=Schema)
    columns: dict[Role, LazyRows] = field(default_factory=dict)
    """One value a row, of any type. An empty text or NaN means that the row has none."""

    details: dict[str, LazyRows] = field(default_factory=dict)
    """Texts that describe each row of mail, such as its sender. They are not features."""

    earlier: Mapping[str, int] = field(default_factory=dict)
    """Each digest that the set had before it gained rows at its end, with its rows at that time."""

    def __post_init__(self) -> None:
        for role, column in self.columns.items():
            check_length(self.name, self.rows, role, getattr(column, "name", "it"), column.shape[0])

    @property
    def rows(self) -> int:
        return self.features.shape[0]

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def all_columns(self) -> dict[str, LazyRows]:
        return dict([*self.columns.items(), *self.details.items()])

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features, which are "1", "2", … for a bare array."""
        return self.schema.names or tuple(str(place + 1) for place in range(self.width))


@dataclass(frozen=True)
class ArraySelection:
    """Which arrays to use in place of the usual ones."""

    features: str | None = None
    roles: Mapping[Role, str] = field(default_factory=dict)
    optional: bool = False
    """The roles may be absent, as in a test set."""

    fill_missing: bool = False
    """Rows whose chunks a Zarr store lacks are read as its fill value instead of being refused."""

    packed_bits: bool = False
    """Each byte of the features holds eight columns."""


def check_length(name: str, rows: int, role: Role, column: str, length: int) -> None:
    if length != rows:
        raise InputError(
            f"{name} has {rows:,} rows, but {column} has {length:,} {role}s. "
            f"Give one {role} for each row."
        )


def open_dataset(url: str, choice: ArraySelection | None = None) -> Dataset | None:
    """Open the data set at `url` for reading, or return None if that is not a Zarr store."""
    node = open_zarr(files.absolute(url), url)
    return None if node is None else as_dataset(node, url, choice or ArraySelection())


def as_dataset(node: Node, name: str, choice: ArraySelection) -> Dataset:
    if not isinstance(node, Tree) or anndata.is_matrix(node):
        node = Tree(name, {"X": node}.get, lambda: ["X"])
        path, features = "X", _matrix(node, "X", name)
    else:
        path = _features_path(node, choice.features)
        features = _matrix(node, path, f"{name}/{path}")
    schema = _schema(node, path, features.shape[1])
    columns, roles = _roles(node, choice, schema)
    if choice.packed_bits and not schema.unpacked_bits:
        features, schema = unpacked_bits(features, name), Schema(unpacked_bits=True)
    details: dict[str, LazyRows] = {}
    if own_metadata(node) and schema.kind == "words":
        held = (detail for detail in DETAILS if node.get(detail) is not None)
        details = {detail: anndata.member(node, detail) for detail in held}
    return Dataset(name, features, "", schema.model_copy(update={"roles": roles}), columns, details)


def are_all_features(asked: Sequence[str], schema: Schema) -> bool:
    """Whether a store was ingested from a table with just these columns as its features."""
    places = [find_column(name, schema.heading) for name in asked]
    if None in places:
        return False
    columns = {schema.heading[place] for place in places if place is not None}
    # The features of a vector column e are named e[0], e[1] and so on.
    held = {name if name in columns else name.rpartition("[")[0] for name in schema.names or ()}
    return held == columns


def _features_path(root: Tree, asked: str | None) -> str:
    metadata = own_metadata(root)
    if metadata.get("complete") is False:
        raise InputError(f"{root.name} is from an ingest that never finished. Ingest it again.")
    if asked is None or asked == metadata.get("features") or _is_only_column(asked, root):
        paths = ["X", "x", "arr_0"]
    else:
        paths = [asked, f"obsm/{asked}", f"layers/{asked}"]
    for path in paths:
        if root.get(path) is not None:
            return path
    held = root.members()
    if isinstance(embeddings := root.get("obsm"), Tree):
        held = embeddings.members() + held
    raise InputError(
        f"{root.name} has no array named {paths[0]}. It holds {quoted_list(held) or 'nothing'}. "
        "Name the features in input.features."
    )


def _is_only_column(asked: str, root: Tree) -> bool:
    return bool(own_metadata(root).get("complete")) and are_all_features(
        [asked], _schema(root, "X", 0)
    )


def _matrix(root: Tree, path: str, name: str) -> LazyRows:
    node = root.get(path)
    assert node is not None
    return anndata.matrix(node, name)


def _schema(root: Tree, path: str, width: int) -> Schema:
    if own_metadata(root).get("complete") and path == "X":
        return Schema(**json.loads(np.asarray(anndata.member(root, SCHEMA_ARRAY).read()).tobytes()))
    if (var := anndata.frame(root, "var")) and path.partition("/")[0] in ("X", "layers"):
        names = tuple(map(str, anndata.member(var, anndata.index_name(var)).read().tolist()))
        numbered = names == tuple(map(str, range(width)))  # AnnData writes these for no names.
        if len(names) == width and not numbered:
            return Schema(names=_made_unique(names), headed=True)
    return Schema()


def _made_unique(names: Sequence[str]) -> tuple[str, ...]:
    """Add -1, -2 and so on to repeated names, as AnnData's `var_names_make_unique` does."""
    taken, unique = set(names), []
    suffixes: dict[str, int] = {}
    for name in names:
        new = name
        if name in suffixes:
            while new in taken:
                suffixes[name] += 1
                new = f"{name}-{suffixes[name]}"
            taken.add(new)
        suffixes.setdefault(name, 0)
        unique.append(new)
    return tuple(unique)


def _roles(
    root: Tree, choice: ArraySelection, schema: Schema
) -> tuple[dict[Role, LazyRows], dict[Role, str]]:
    """Return each role's column, and its name."""
    obs = anndata.frame(root, "obs")
    columns: dict[Role, LazyRows] = {}
    names: dict[Role, str] = {}
    for role in ROLE_KEYS:
        asked = choice.roles.get(role)
        if asked is not None and _was_ingested_as(role, asked, root, schema):
            asked = None
        found = _obs_column(obs, role, asked) if obs else _group_array(root, role, asked)
        if found is not None:
            columns[role] = anndata.member(obs or root, found)
            names[role] = schema.roles.get(role, found) if found == ROLE_ARRAYS[role] else found
        elif asked is not None and (not choice.optional or _is_feature(asked, schema)):
            held = anndata.column_names(obs) if obs else root.members()
            raise InputError(
                f"{root.name} has no {role} {asked!r} apart from its features. It holds "
                f"{quoted_list(held) or 'no columns'}. Name one of those in {ROLE_KEYS[role]}"
                + (", or ingest its source again." if own_metadata(root) else ".")
                + (" A bare array takes input.train_labels." if held == ["X"] else "")
            )
    return columns, names


def _was_ingested_as(role: Role, asked: str, root: Tree, schema: Schema) -> bool:
    """Return whether the column had this role at ingest, so that one job fits file and store."""
    heading = schema.heading or tuple(schema.roles.values())
    place = find_column(asked, heading)
    same = place is not None and heading[place] == schema.roles.get(role)
    return same and root.get(asked) is None


def _is_feature(asked: str, schema: Schema) -> bool:
    return schema.headed and schema.kind == "table" and asked in (schema.names or ())


def _obs_column(obs: Tree, role: Role, asked: str | None) -> str | None:
    names = anndata.column_names(obs)
    if asked is None:
        return anndata.index_name(obs) if role == "id" else usual_column(role, names, obs.name)
    if asked == anndata.index_name(obs):
        names.append(asked)
    place = find_column(asked, names)
    return None if place is None else names[place]


def _group_array(root: Tree, role: Role, asked: str | None) -> str | None:
    if asked is not None:
        names = [asked]
    elif role == "label":
        names = ["y", "Y", "label", "labels", "target"]
    else:  # In a user's group, an array named "weight" or "group" could mean anything.
        names = [ROLE_ARRAYS[role]] if role == "id" or own_metadata(root) else []
    return next((name for name in names if root.get(name) is not None), None)
