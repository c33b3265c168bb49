"""The HTML report: one page that loads nothing and runs nothing. Jinja escapes all text.

Each chart is an SVG image in a data URL. No text from mail goes into one.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator
from sklearn.metrics import roc_curve

from filterd import __version__
from filterd.config import ModelKind
from filterd.evaluation.measuring import Result, Scores
from filterd.evaluation.summary import Summary, label
from filterd.evaluation.trial import Comparison

# Okabe and Ito's colours, which stay apart for the colour-blind.
_HAM, _SPAM = "#0072b2", "#d55e00"
_KINDS = "#009e73", "#cc79a7", "#e69f00", "#555555"
_PERCENT = FuncFormatter(lambda value, _: f"{100 * value:g}%")


def results_page(
    summary: Summary, results: Sequence[Result], curves: Mapping[ModelKind, Sequence[Scores]]
) -> bytes:
    counts = results[0].scores.confusion
    return _page(
        summary=summary,
        trial=None,
        results=results,
        roc=_roc_chart(results) if counts.ham and counts.spam else None,
        learning=_learning_chart(curves),
        histograms={result.kind: _histogram_chart(result.scores) for result in results},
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


def _roc_chart(results: Sequence[Result]) -> str:
    """Needs both classes among the test messages."""
    axes = _axes("Ham lost", "Spam missed")
    counts = results[0].scores.confusion
    # A log axis has no zero, so "none" is drawn at its edge, below a single message.
    left, bottom = 0.5 / counts.ham, 0.5 / counts.spam
    for result, colour in zip(results, _KINDS, strict=False):
        scored, confusion = result.scores.scored, result.scores.confusion
        lost, caught, _ = roc_curve(
            [one.sample.example.spam for one in scored], [one.margin for one in scored]
        )
        line = np.maximum(lost, left), np.maximum(1 - caught, bottom)
        axes.plot(*line, color=colour, label=result.kind, clip_on=False)
        point = max(confusion.fp / counts.ham, left), max(confusion.fn / counts.spam, bottom)
        axes.plot(*point, "o", color=colour, clip_on=False)
    axes.set(xscale="log", yscale="log", xlim=(left, 1), ylim=(bottom, 1))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(_PERCENT)
        axis.set_minor_formatter(NullFormatter())
    return _image(axes)


def _histogram_chart(scores: Scores) -> str:
    axes = _axes("Score", "Messages")
    edges = [tenths / 10 for tenths in range(0, 101, 2)]
    for spam, name, colour in (False, "ham", _HAM), (True, "spam", _SPAM):
        points = [one.points for one in scores.scored if one.sample.example.spam == spam]
        axes.hist(points, edges, color=colour, alpha=0.65, label=name)
    axes.axvline(5, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set(yscale="log", xlim=(0, 10), ylim=(0.5, 2 * max(5, len(scores.scored))))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    return _image(axes)


def _learning_chart(curves: Mapping[ModelKind, Sequence[Scores]]) -> str:
    axes = _axes("Messages learned", "Error rate")
    for (kind, curve), colour in zip(curves.items(), _KINDS, strict=False):
        sizes = [scores.learned for scores in curve]
        counts = [scores.confusion for scores in curve]
        name = f"{kind}: " if len(curves) > 1 else ""
        missed, lost = [c.fn / (c.spam or 1) for c in counts], [c.fp / (c.ham or 1) for c in counts]
        axes.plot(sizes, missed, "o-", color=colour, label=f"{name}spam missed", clip_on=False)
        axes.plot(sizes, lost, "x--", color=colour, label=f"{name}ham lost", clip_on=False)
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yscale("symlog", linthresh=0.001, linscale=0.5)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(_PERCENT)
    return _image(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.4, 4), layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    return axes


def _image(axes: Axes) -> str:
    figure = axes.figure
    assert isinstance(figure, Figure)
    columns = 2 if len(axes.get_legend_handles_labels()[1]) > 3 else 3
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "filterd"}):  # The same input, the same page.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
