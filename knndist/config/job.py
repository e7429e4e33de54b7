"""A job's settings, typed and validated. They hold everything that can change the result."""

import difflib
import io
import logging
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

import tomli_w
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationError,
    WrapValidator,
    model_serializer,
    model_validator,
)
from pydantic_core import ErrorDetails

from knndist.config.overrides import Override, apply_overrides, dotted_keys, parse_overrides
from knndist.errors import InputError, redacted

if TYPE_CHECKING:
    from knndist.metrics.registry import MetricSpec

log = logging.getLogger(__name__)

Ties = Literal["first", "shuffled", "random"]
Weighting = Literal["uniform", "distance", "gaussian", "softmax"]
ProjectionKind = Literal["sparse", "gaussian"]


def _as_text(value: object) -> object:
    """Take a number for a name, so that `positive = 8` means the class "8"."""
    return str(value).lower() if isinstance(value, Real) else value


def _as_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_tab(value: object) -> object:
    return "\t" if value in ("\\t", "tab") else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _known_encoding(name: str) -> str:
    try:
        # This also refuses codecs such as base64, which do not turn bytes into text.
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except (LookupError, ValueError):
        raise ValueError('it should name a text encoding, such as "utf-8" or "cp1252"') from None
    return name


def _metric_spec(name: str) -> "MetricSpec":
    # The registry loads Numba, which a command that names no metric should not wait for.
    from knndist.metrics.registry import REGISTRY

    return REGISTRY[name]


def _known_metric(name: str) -> str:
    """Return the registry's name for a metric, which may be given by an alias."""
    from knndist.metrics.registry import ALIASES, REGISTRY

    if name not in REGISTRY and name not in ALIASES:
        *others, last = map(repr, REGISTRY)
        raise ValueError(f"it should be {', '.join(others)} or {last}")
    return ALIASES.get(name, name)


def _either(choices: str) -> WrapValidator:
    """Return a validator that gives one message for a union, instead of one for each member."""

    def validate(value: object, inner: Callable[[object], object]) -> object:
        try:
            return inner(value)
        except ValidationError:
            raise ValueError(f"it should be {choices}") from None

    return WrapValidator(validate)


Location = Annotated[str, Field(min_length=1), BeforeValidator(_as_path)]
Sources = Annotated[
    Location | Annotated[tuple[Location, ...], Field(min_length=1)],
    _either("a path, or a list of paths"),
]
"""One source, or several that are one set in that order."""
Name = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    @classmethod
    def checked(cls, settings: Mapping[str, Any], place: str | None = None) -> Self:
        """Validate, with one plain message for the first thing that is wrong."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise InputError(f"{place + ': ' if place else ''}{_explain(cls, first)}") from None


class Input(Section, frozen=True):
    """A column is given by its name, its number from 1, "first" or "last"."""

    label: Name | None = None
    id: Name | None = None
    weight: Name | None = None
    ignore: Names = ()
    keep: Names = ()
    """Features that would otherwise be refused, or taken for the id."""
    categorical: Names = ()
    text: Name | None = None
    features: Names = ()
    """The only feature columns of a table, or the one array to use in place of X."""
    missing_chunks: Literal["refuse", "fill"] = "refuse"
    """What to do with a Zarr store in which whole rows were never written."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, for dates such as 01/02/03 that do not show it."""
    header: bool | None = None
    separator: (
        Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_as_tab)] | None
    ) = None
    decimal: Literal[".", ","] | None = None
    sheet: Name | None = None
    packed_bits: bool = False
    shared_features: bool = False
    """Use only the named columns that both sets have, such as the genes of two AnnData files."""
    classes: dict[str, Names] = {}
    train_labels: Location | None = None
    test_labels: Location | None = None

    @property
    def feature_array(self) -> str | None:
        """The array that `features` names, for a source that holds arrays."""
        return self.features[0] if len(self.features) == 1 else None


class Text(Section, frozen=True):
    weighting: Literal["idf", "tfidf", "binary"] = "idf"
    min_count: Count = 3
    vocabulary: Location | None = None


class Features(Section, frozen=True):
    scale: Literal["auto", "none", "standard", "range"] = "auto"
    probabilities: bool = False
    """For the optimal metric: the features are class probabilities already."""


class Projection(Section, frozen=True):
    kind: ProjectionKind = "sparse"
    dimensions: Count | None = None
    epsilon: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.dimensions is None) == (self.epsilon is None):
            raise ValueError("give either dimensions or epsilon")
        return self


class Search(Section, frozen=True):
    k: Annotated[Count | Literal["auto"], _either('a whole number from 1, or "auto"')] = 5
    metric: Annotated[str, AfterValidator(_known_metric)] | None = None
    p: Annotated[float, Field(ge=1)] | None = None
    ties: Ties | None = None
    seed: Seed = 0
    exclude: Name | None = None
    radius: Annotated[float, Field(ge=0)] | None = None

    @property
    def limit(self) -> int | None:
        """The most neighbors that a row gets. Beside a radius, only a given k is a limit."""
        is_limited = self.radius is None or "k" in self.model_fields_set
        return self.k if is_limited and self.k != "auto" else None

    @model_serializer(mode="wrap")
    def _without_idle_k(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out the default k beside a radius, where it would be read back as a limit."""
        keys: dict[str, Any] = dump(self)
        if self.radius is not None and self.limit is None:
            keys.pop("k", None)
        return keys

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.p is not None and not (self.metric and _metric_spec(self.metric).with_power):
            raise ValueError('p is for metric = "minkowski". Set that, or drop it')
        return self


class FalseAlarmCap(Section, frozen=True):
    max_false_alarm: Share


class ErrorCosts(Section, frozen=True):
    fp_cost: Positive = 1
    fn_cost: Positive = 1


ThresholdObjective = Literal["f_score"] | FalseAlarmCap | ErrorCosts
"""What a threshold can be chosen for."""


class Vote(Section, frozen=True):
    task: Literal["classification", "regression"] = "classification"
    positive: Name | None = None
    threshold: Annotated[
        Share | ThresholdObjective,
        _either(
            'a number from 0 to 1, "f_score", {max_false_alarm = …} or {fp_cost = …, fn_cost = …}'
        ),
    ] = 0.5
    weights: Weighting = "uniform"
    bandwidth: Positive | None = None
    temperature: Positive | None = None
    class_weight: Annotated[
        Literal["balanced"] | dict[str, Annotated[float, Field(ge=0)]] | None,
        _either('"balanced", or a table with a weight for some classes'),
    ] = None
    abstain_below: Share = 0
    abstain_beyond: float | None = None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        for key, weights in (("bandwidth", "gaussian"), ("temperature", "softmax")):
            if getattr(self, key) is not None and self.weights != weights:
                raise ValueError(f'{key} is for weights = "{weights}". Set that, or drop it')
        for key in ("positive", "threshold", "class_weight", "abstain_below"):
            if self.task == "regression" and getattr(self, key) != Vote.model_fields[key].default:
                raise ValueError(f"{key} has no meaning in regression. Drop it")
        return self


class Output(Section, frozen=True):
    predictions: Literal["csv", "parquet", "none"] = "csv"


class Chunks(Section, frozen=True):
    """Chunk sizes in rows. They override the plan, and cannot change the result."""

    train: Count | None = None
    test: Count | None = None


class Job(Section, frozen=True):
    """The settings of a job, with the keys and sections of a job file.

    Settings left as None depend on the data. A run's own job.toml has them filled in.

    Parameters
    ----------
    train, test : path or list of paths
        The training set, and the rows to predict. Without `test`, each training row is predicted
        from the others.
    out : str or path
        The folder for the results.
    input, text, features, projection, search, vote, output, chunks : dict, optional
        The sections of a job file.

    Examples
    --------
    >>> Job(train="train.csv", out="run", search={"k": 3}).search.k
    3
    """

    train: Sources
    test: Sources | None = None
    out: Location
    model: Location | None = None
    """A fitted model to predict `test` with. It takes the place of `train` and its settings."""
    command: Literal["classify", "search"] = "classify"
    input: Input = Input()
    text: Text = Text()
    features: Features = Features()
    projection: Projection | None = None
    search: Search = Search()
    vote: Vote = Vote()
    output: Output = Output()
    chunks: Chunks = Chunks()
    _command_line_keys: list[str] = PrivateAttr(default_factory=list)

    @model_validator(mode="after")
    def _has_weights_that_fit(self) -> Self:
        metric, weights = self.search.metric, self.vote.weights
        if metric and weights in ("distance", "gaussian"):
            spec = _metric_spec(metric)
            if not (spec.is_distance or spec.is_learned):
                raise ValueError(
                    f'vote.weights = "{weights}" needs distances from 0, which {metric} does not '
                    'give. Use "softmax"'
                )
        return self

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.input.test_labels and not self.test:
            raise ValueError("input.test_labels is for a test set. Give one, or drop the key")
        return self

    @model_validator(mode="after")
    def _has_a_radius_that_fits(self) -> Self:
        radius, metric = self.search.radius, self.search.metric
        if radius is not None and self.is_tuned:
            raise ValueError(
                "k and the threshold are not chosen in a radius search. Give them numbers"
            )
        if radius is not None and metric and not _metric_spec(metric).is_distance:
            raise ValueError(f"search.radius needs a distance, which {metric} is not. Use -k")
        return self

    @model_validator(mode="after")
    def _has_rows_to_predict(self) -> Self:
        if self.model and not self.test:
            raise ValueError("a model needs a test set to predict. Give one, or drop the key")
        return self

    @property
    def moved_store(self) -> str | None:
        """With a `model`, where to look for the Zarr store that it refers to, if it has one."""
        return self.train if isinstance(self.train, str) and self.train != self.model else None

    @property
    def is_tuned(self) -> bool:
        """Whether k or the threshold is to be chosen on the training set."""
        return self.search.k == "auto" or not isinstance(self.vote.threshold, float)

    def without_radius(self, reason: str) -> Self:
        """Return the job for a command that cannot use a radius, after `check_unused`."""
        self.check_unused(["search.radius"], reason)
        return self.model_copy(update={"search": self.search.model_copy(update={"radius": None})})

    def keys_set(self, *names: str) -> list[str]:
        """Return the keys in these keys and sections that were typed, or are not the default."""
        changed = dotted_keys(self.model_dump(exclude_defaults=True))
        prefixes = tuple(f"{name}." for name in names)
        keys = dict.fromkeys([*self._command_line_keys, *changed])
        return [key for key in keys if f"{key}.".startswith(prefixes)]

    def check_unused(self, names: Iterable[str], reason: str) -> None:
        """Refuse these keys or sections if the command line sets them, as they have no effect.

        A job file may also serve other commands and inputs, so its keys only get a note.
        """
        keys = self.keys_set(*names)
        if typed := [key for key in keys if key in self._command_line_keys]:
            raise InputError(f"{typed[0]} has no effect, because {reason}. Drop it.")
        if keys:
            log.warning("Note: ignoring %s, because %s.", ", ".join(keys), redacted(reason))

    @classmethod
    def from_overrides(
        cls,
        overrides: Iterable[str | Override],
        settings: dict[str, Any] | None = None,
        place: str | None = None,
    ) -> "Job":
        """Return the job that a command line describes, on top of the file `place`'s settings."""
        parsed = parse_overrides(overrides, cls)
        job = cls.checked(overridden(settings or {}, parsed), place)
        for override in parsed:
            job._command_line_keys.extend(dotted_keys(override.value, override.key))
        return job

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], overrides: Iterable[str | Override] = ()
    ) -> "Job":
        """Read a job file. Its paths are relative to it; those in overrides are the caller's."""
        try:
            settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Give the path of a job file.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a TOML job file: {error}.") from None
        _anchor_paths(settings, Path(path).parent)
        return cls.from_overrides(overrides, settings, os.fspath(path))

    def to_toml(self, *, in_out: bool = False) -> str:
        """Return a job file with absolute paths. With `in_out`, it is to be saved in `out`."""
        settings = self.model_dump(mode="json", exclude_none=True)
        _anchor_paths(settings, Path.cwd())
        if in_out and is_local(self.out):
            settings["out"] = "."
        return tomli_w.dumps(settings)


def overridden(settings: dict[str, Any], overrides: Iterable[str | Override]) -> dict[str, Any]:
    """Return a job's settings, after each override or `section.key=value`."""
    return apply_overrides(settings, parse_overrides(overrides, Job), Job)


def source_name(sources: str | tuple[str, ...] | None) -> str:
    """Return what messages call a set, which may have several sources."""
    return " + ".join(sources) if isinstance(sources, tuple) else sources or ""


def is_local(location: str) -> bool:
    return "://" not in location and not location.startswith("example:")


_IN_MEMORY = ("<train>", "<test>", "-")
"""What a job calls the sets that a Python caller gave as data, and standard input."""

_PATH_KEYS = {
    "": ("train", "test", "out", "model"),
    "input": ("train_labels", "test_labels"),
    "text": ("vocabulary",),
}


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    for section, keys in _PATH_KEYS.items():
        table = settings.get(section) if section else settings
        for key in keys:
            value = table.get(key) if isinstance(table, dict) else None
            if table and value:
                table[key] = _anchored(value, folder)


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(member, folder) for member in value]
    if value and isinstance(value, str) and is_local(value) and value not in _IN_MEMORY:
        return os.path.normpath(folder / Path(value).expanduser())
    return value


def _keys(model: type[BaseModel]) -> Iterable[str]:
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from (f"{name}.{key}" for key in _keys(kind))


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        known = list(_keys(model))
        misplaced = [name for name in known if name.split(".")[-1] == error["loc"][-1]]
        nearest = misplaced or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)
        return f"unknown key {key}. Did you mean {nearest[0]}?"
    if error["type"] == "missing":
        return f"the key {key} is required."
    if error["type"] == "model_type":
        return f"{key} is a section. Set one of its keys, as {key}.KEY = VALUE."
    cause = error["msg"].removeprefix("Value error, ")
    cause = re.sub(r"^(Input|String|Value) should", "it should", cause)
    if isinstance(error["input"], dict):
        return f"{key + ': ' if key else ''}{cause}."
    return f"{key} = {error['input']!r}, but {cause}."
