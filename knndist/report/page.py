"""Renders the page: one file that has no script and makes no network request."""

from dataclasses import dataclass, field

from jinja2 import Environment, PackageLoader, StrictUndefined

from knndist.analysis.results import Comparison, Diagnosis
from knndist.errors import pluralize
from knndist.report import model_plots, run_plots, text
from knndist.report.canvas import Json, drawing
from knndist.report.confusion import Confusion
from knndist.report.region_plots import Regions
from knndist.rows.blocks import Array


@dataclass(frozen=True)
class Content:
    """Each part that is given gets its sections. None of them grows with the rows."""

    name: str
    job: str
    """The job file, as TOML."""

    versions: dict[str, str]
    metrics: Json | None = None
    examples: Json = field(default_factory=dict)
    distances: Array | None = None
    """After a search, the distances from a sample of rows to their neighbors."""

    comparison: Comparison | None = None
    diagnosis: Diagnosis | None = None
    regions: Regions | None = None
    notices: list[str] = field(default_factory=list)
    """What was left out, and why."""


def render(content: Content) -> str:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    filters = pluralize, text.fixed, text.has_long_word, text.number, text.percent, text.short
    pages.filters |= {function.__name__: function for function in filters}
    pages.globals |= {"run_plots": run_plots, "model_plots": model_plots, "Confusion": Confusion}
    pages.globals |= {"zip": zip, "contents": []}  # Each section adds itself to the contents.
    with drawing():
        return pages.get_template("page.html").render(vars(content))


def _shown(value: object) -> object:
    """Clean every plain string. Markup, a subclass of str, comes from the templates themselves."""
    return text.shown(value) if type(value) is str else value
