"""The page: one file with no script, which asks the network for nothing."""

from dataclasses import dataclass, field

from jinja2 import Environment, PackageLoader, StrictUndefined

from knndist.errors import pluralize
from knndist.report import model_plots, run_plots, text
from knndist.report.canvas import Facts, drawing
from knndist.report.confusion import Confusion
from knndist.report.region_plots import Regions
from knndist.rows.blocks import Array


@dataclass(frozen=True)
class Content:
    """Each part that is given gets its sections. None of them grows with the rows."""

    name: str
    job: str
    """As TOML."""

    versions: dict[str, str]
    metrics: Facts | None = None
    exhibits: Facts | None = None
    distances: Array | None = None
    """Of a search: from a sample of rows to each of their neighbors."""

    comparison: Facts | None = None
    diagnosis: Facts | None = None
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
    pages.globals |= {"zip": zip, "contents": []}  # each section enters itself in the contents
    with drawing():
        return pages.get_template("page.html").render(vars(content))


def _shown(value: object) -> object:
    """Markup, a subclass of str, is the page's own."""
    return text.shown(value) if type(value) is str else value
