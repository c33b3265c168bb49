"""The HTML report: one page that loads nothing and runs nothing. Jinja escapes all text."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2

from filterd import __version__
from filterd.config import ModelKind
from filterd.evaluation import charts
from filterd.evaluation.measuring import Result, Scores
from filterd.evaluation.summary import Summary, label
from filterd.evaluation.trial import Comparison


def results_page(
    summary: Summary, results: Sequence[Result], curves: Mapping[ModelKind, Sequence[Scores]]
) -> bytes:
    counts = results[0].scores.confusion
    return _page(
        summary=summary,
        trial=None,
        results=results,
        roc=charts.roc(results) if counts.ham and counts.spam else None,
        learning=charts.learning(curves),
        histograms={result.kind: charts.histogram(result.scores) for result in results},
    )


def trial_page(summary: Summary, trial: Comparison) -> bytes:
    return _page(summary=summary, trial=trial, results=())


def _page(**values: object) -> bytes:
    jinja = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters.update(label=label, thousands="{:,}".format)
    template = jinja.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    # A file name need not be Unicode.
    return template.render(version=__version__, **values).encode("utf-8", "backslashreplace")
