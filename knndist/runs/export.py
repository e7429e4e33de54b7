"""A finished run's neighbors, or its suspect labels, as a file for other tools."""

from pathlib import PurePosixPath

from knndist.errors import InputError, quoted_list
from knndist.evaluation.suspects import suspect_table
from knndist.runs.reopen import FinishedRun, open_run
from knndist.storage import files
from knndist.voting.arrow import write_arrow_csv, write_arrow_parquet
from knndist.voting.neighbor_files import write_ivecs, write_npz
from knndist.voting.neighbor_table import NeighborTable
from knndist.voting.table import WRITERS, inert_texts

_MATRIX_WRITERS = {"npz": write_npz, "ivecs": write_ivecs}


def export(folder: str, target: str, *, suspects: bool = False, overwrite: bool = False) -> None:
    """Write the neighbors of the run in `folder`, in the format of `target`'s suffix."""
    kind = PurePosixPath(target).suffix.lower().removeprefix(".")
    known = [*WRITERS] if suspects else [*WRITERS, *_MATRIX_WRITERS]
    if kind not in known:
        raise InputError(
            f"the name {target} does not say which format to write. End it in one of "
            f"{quoted_list(f'.{name}' for name in known)}."
        )
    if not overwrite and files.exists(target):
        raise InputError(f"{target} exists already. Give another name, or add --overwrite.")
    with open_run(folder) as run:
        if suspects:
            _export_suspects(run, folder, target, kind)
            return
        model, store, k = run.model, run.neighbors, run.model.choices.k
        escape = inert_texts if kind == "csv" else None
        table = NeighborTable(model.train, run.queries.dataset, run.queries.labels, escape)
        with files.writing(target) as file:
            if kind in _MATRIX_WRITERS:
                _MATRIX_WRITERS[kind](file, store, k, model.train.rows)
            else:
                write = write_arrow_csv if kind == "csv" else write_arrow_parquet
                write(file, table.parts(store, k))


def _export_suspects(run: FinishedRun, folder: str, target: str, kind: str) -> None:
    model, queries, store = run
    if queries.labels.classes is None or queries.labels.test is None:
        raise InputError(
            f"{folder} did not vote on rows with known classes, so it has no suspect labels. "
            "Run classify on the labeled set alone, and export that."
        )
    parts = suspect_table(store, model.voter(queries), queries.dataset, queries.labels)
    with files.writing(target) as file:
        WRITERS[kind](file, parts)
