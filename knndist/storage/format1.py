"""The whole migration of run folders in format 1, which the first release wrote.

Format 1 filed results under English phrases and opaque digests, and knew its inputs by size and
modification time alone. Its records are recognized by computing those digests again, so the
functions that compute them must never change. `tests/format1` holds examples.
"""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from knndist.config.job import Input
from knndist.errors import redacted
from knndist.rows.blocks import LazyRows
from knndist.storage import files, trees, versions
from knndist.storage.arrays import own_metadata, reopen
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
    record_on,
    recorded_on,
    training_side,
)
from knndist.storage.chunks import stored_arrays
from knndist.storage.packing import Unpacked

_PHRASES = {
    "the choice of feature columns": Dependency.FEATURE_COLUMNS,
    "the training set": Dependency.TRAIN,
    "the test set": Dependency.TEST,
    "the vocabulary": Dependency.VOCABULARY,
    "the order of the test columns": Dependency.TEST_COLUMN_ORDER,
    "the labelling that the metric learnt from": Dependency.METRIC_LABELS,
    "the seed of the folds": Dependency.FOLD_SEED,
    "the sample that search.seed draws": Dependency.SAMPLE_SEED,
    "[projection]": Dependency.PROJECTION,
    "which training rows are labelled": Dependency.LABELED_ROWS,
}
_GROUPS = "which rows are excluded"
_SEARCH_KEYS = {
    *("search.metric", "search.p", "search.ties", "search.seed"),
    *("which training rows are labelled", _GROUPS),
}
_INPUT_KEYS = {
    *("label", "id", "weight", "ignore", "keep", "categorical"),
    *("text", "features", "header", "separator", "decimal"),
}
_KEYS_BESIDE_READING = {"classes", "train_labels", "test_labels", "missing_chunks"}
_SCHEMA_KEYS = {
    *("kind", "names", "headed", "categories", "gaps", "roles", "ignored"),
    *("text", "heading", "blank_columns", "decimal", "notes"),
}
_WORK = "knndist-work"
_ANALYSES = ("compare.json", "diagnose.json")
_ALIASES = f"{_WORK}/format1-stamps.json"


def dependencies(recorded: Mapping[str, Any]) -> Dependencies:
    """Return the dependencies in a run.json, compare.json or diagnose.json of any format."""
    found = {
        _PHRASES.get(key) or Dependency(key): value
        for key, value in recorded.items()
        if key != _GROUPS
    }
    if _GROUPS in recorded:
        found[Dependency.TRAIN_GROUPS], found[Dependency.TEST_GROUPS] = recorded[_GROUPS]
    return found


def upgraded_record(run_record: dict[str, Any], folder: str) -> dict[str, Any]:
    """Translate a run.json of format 1. If the folder is held, its projections are updated too."""
    old = run_record.get("search")
    if not old:
        return run_record | {"tuning": None}
    search, tuning = dependencies(old), None
    if run_record.get("tuning"):
        job = tomllib.loads((files.read(f"{folder}/job.toml") or b"").decode())
        seed = job.get("search", {}).get("seed", 0)
        if run_record["tuning"] == files.digest([old, seed]):
            tuning = training_side(search) | {Dependency.TUNING_SEED: seed}
    if old["[projection]"] and files.fencing_token_for(folder):
        _upgrade_projections({key: old[key] for key in old.keys() - _SEARCH_KEYS}, folder)
    return run_record | {"search": search, "tuning": tuning}


def _upgrade_projections(old: dict[str, Any], folder: str) -> None:
    features = dependencies(old)
    for name, recorded in (("train", training_side(features)), ("test", features)):
        found = reopen(f"{folder}/{_WORK}/projected-{name}.zarr")
        is_old = found and recorded_on(found[0]) is None
        if found and is_old and own_metadata(found[0]).get("recipe") == files.digest(old):
            record_on(found[0], recorded)


def copy_digest(
    source: str,
    matches: Sequence[str],
    settings: Input,
    roles: Mapping[Any, str],
    training_schema: Mapping[str, Any] | None,
) -> str | None:
    """Return the digest under which format 1 kept a run's ingested copy of this source.

    It is None where such a copy must not be used: over HTTP, where a change went unnoticed, and
    with a setting that the first release lacked.
    """
    given = settings.model_dump(exclude_defaults=True).keys()
    if versions.is_http(source) or given - _INPUT_KEYS - _KEYS_BESIDE_READING:
        return None
    stamps = []
    for url in map(files.absolute, matches):
        members = [f"{url}/X", f"{url}/obsm"] if trees.is_zarr(url) else []
        stamps.append(files.listing_digest(*list(filter(files.exists, members)) or [url]))
    keys = settings.model_dump(include=_INPUT_KEYS)
    if len(keys["features"]) < 2:
        keys["features"] = next(iter(keys["features"]), None)
    return files.digest(
        [
            files.digest([redacted(files.absolute(source)), stamps]),
            files.listing_digest(*filter(trees.is_zarr, matches)),
            keys,
            roles,
            training_schema and {key: training_schema[key] for key in _SCHEMA_KEYS},
        ]
    )


def digest_aliases(features: LazyRows, digest: str, source: str, scratch: str) -> dict[str, str]:
    """Return a map from each Zarr store's digest to the one that this run recorded in format 1.

    Searches, projections and analyses all record the old digests, and are not rewritten. If the
    folder knows these features under an old digest, they are first added to the map.
    """
    if f"/{_WORK}/" not in scratch:
        return {}
    folder = files.absolute(scratch).partition(f"/{_WORK}/")[0]  # An analysis lies in its run.
    aliases: dict[str, str] = json.loads(files.read(f"{folder}/{_ALIASES}") or "{}")
    if digest in aliases or _is_unpacked(features) or versions.is_http(source):
        return aliases
    run_record = files.read(f"{folder}/{_WORK}/run.json") or b""
    analyses = (name for name in _ANALYSES if name.encode() in run_record)
    recorded = run_record + b"".join(files.read(f"{folder}/{name}") or b"" for name in analyses)
    if digest.encode() in recorded or not re.search(rb'"(the training set|train)": "', recorded):
        return aliases
    old = features_digest(features)
    if old.encode() in recorded and old not in aliases.values():
        aliases[digest] = old
        if files.fencing_token_for(folder):
            files.write(f"{folder}/{_ALIASES}", json.dumps(aliases).encode())
    return aliases


def _is_unpacked(features: LazyRows) -> bool:
    """Return whether unpacking changes the stored values.

    Format 1 searched packed values as they were stored, so those distances do not hold.
    """
    rows = getattr(features, "whole", features)
    return isinstance(rows, Unpacked) and (rows.is_scaled or rows.number_type != rows.stored.dtype)


def features_digest(features: LazyRows) -> str:
    """Return the digest by which format 1 knew the features of a Zarr store."""
    first, *others = stored_arrays(features)
    url = first.url.rpartition("/")[0] if others else first.url  # Sparse rows are a group.
    return files.digest([redacted(url), files.listing_digest(url)])
