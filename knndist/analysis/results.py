"""The records of compare.json and diagnose.json. docs/reference/analysis.md explains them."""

from typing import Any, ClassVar

from pydantic import BaseModel, Field


class Record(BaseModel, frozen=True, defer_build=True, validate_by_name=True):
    def as_json(self) -> dict[str, Any]:
        """Return the record as it is stored, without the optional fields that were never given."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class Provenance(Record, frozen=True):
    """What a result was computed from. The report uses it to recognize a stale result."""

    format: int
    sources: dict[str, Any]
    label_digests: dict[str, Any] = {}
    label: str | None
    positive: str | None
    input: dict[str, Any]
    seconds: float
    version: str


class AnalysisResult(Provenance, frozen=True):
    command: ClassVar[str]
    file: ClassVar[str]
    notes: list[str]


class Weights(Record, frozen=True):
    intercept: float
    terms: list[tuple[str, float]]


class ModelScore(Record, frozen=True):
    name: str
    coefficients: int | None
    log_evidence: float | None
    train_errors: int
    test_errors: int | None
    train_scored: int
    alpha: float | None = None
    weights: Weights | None = None
    landmarks: int | None = None
    bandwidth: float | None = None
    k: int | None = None
    metric: str | None = None


class SkippedModel(Record, frozen=True):
    name: str
    coefficients: int
    reason: str


class Comparison(AnalysisResult, frozen=True):
    command = "compare"
    file = "compare.json"

    chosen: str | None
    models: list[ModelScore]
    """The logistic models, simplest first, and then k-NN."""

    left_out: list[SkippedModel]
    classes: tuple[str, str]
    """The negative class and the positive one."""

    columns: int
    train_rows: int
    test_rows: int | None
    verdict: list[str]


class Spread(Record, frozen=True):
    mean: float
    quantiles: list[float]


class Contrast(Record, frozen=True):
    """The distance to a row's nearest neighbor, against that between two random rows."""

    nearest: Spread
    typical: Spread
    ratio: float | None


class CubeContrast(Contrast, frozen=True):
    dimensions: int


class DataContrast(Contrast, frozen=True):
    metric: str
    duplicates: float
    like_cube: float | None
    cube: list[CubeContrast]
    k: int
    error_rate: float | None


class DominantColumn(Record, frozen=True):
    name: str
    share: float


class JohnsonLindenstraussBound(Record, frozen=True):
    dimensions: int
    epsilon: float


class ProjectionTrial(JohnsonLindenstraussBound, frozen=True):
    median: float | None
    worst: float | None
    neighbors_kept: float
    error_rate: float | None


class ProjectionCost(Record, frozen=True):
    kind: str
    metric: str
    k: int
    error_rate: float | None
    majority_error_rate: float | None
    sizes: list[ProjectionTrial]
    bound: list[JohnsonLindenstraussBound]


class Bin(Record, frozen=True):
    low: float
    high: float
    mean: float
    rows: int
    rate: float
    monotone: float


class Predictor(Record, frozen=True):
    """The rate of one class along one column."""

    name: str
    class_name: str = Field(serialization_alias="class", validation_alias="class")
    flagged: bool
    g: float
    p_value: float
    bins: list[Bin]


class Containment(Record, frozen=True):
    columns: int
    tested: int
    classes: list[str]
    predictors: list[Predictor]


class Findings(Record, frozen=True):
    """The measurements of a diagnosis, from which its advice follows."""

    rows: int
    columns: int
    sample: int
    metric: str
    curse: DataContrast
    dominant_column: DominantColumn | None
    projection: ProjectionCost
    containment: Containment | None
    non_monotonic: list[str]


class Diagnosis(Findings, AnalysisResult, frozen=True):
    command = "diagnose"
    file = "diagnose.json"

    advice: list[str]
