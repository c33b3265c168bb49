"""An evaluation as text for a terminal. Whatever came from mail or a path goes through `safe`."""

from collections.abc import Iterator, Sequence

from click import style

from filterd.cli.common import safe
from filterd.evaluation.measuring import Result
from filterd.evaluation.summary import Summary, label
from filterd.evaluation.trial import Case, Comparison

_LISTED = 20


def results_text(summary: Summary, results: Sequence[Result]) -> Iterator[str]:
    yield from _figures(summary)
    for result in results:
        of_kind = f" ({result.kind})" if len(results) > 1 else ""
        if result.spam_words or result.ham_words:
            yield _heading(f"Most telling words{of_kind}")
            for name, words in ("spam", result.spam_words), ("ham", result.ham_words):
                yield f"  {name:<4}  {safe(', '.join(word.word for word in words))}"
        if doubted := result.scores.doubted:
            yield _heading(f"Most likely mislabelled{of_kind}")
            for one in doubted:
                given = label(one.sample.example.spam)
                yield f"  labelled {given:<4}  scored {one.points:.1f}  {safe(one.sample.source)}"
                if one.sample.excerpt:
                    yield style(f"    {safe(one.sample.excerpt)}", dim=True)


def trial_text(summary: Summary, trial: Comparison) -> Iterator[str]:
    yield from _figures(summary)
    yield from _cases("Errors of filterd", trial.filterd_errors)
    yield from _cases("Errors of the present filter", trial.present_errors)
    yield from _cases("Disagreements that nobody has looked at", trial.disputed)


def _figures(summary: Summary) -> Iterator[str]:
    yield summary.headline
    yield from (style(safe(note), dim=True) for note in summary.notes)
    rows = [["", *summary.confusions]]
    for figure in summary.figures:
        cells = (f"{value} ({interval})" if interval else value for value, interval in figure.cells)
        rows.append([figure.name, *cells])
    yield from _table(rows, "<")
    yield style("  In brackets: 95% confidence intervals.", dim=True)
    rows = [["Confusion matrix", "called ham", "called spam"]]
    for name, counts in summary.confusions.items():
        who = f"{name}: " if len(summary.confusions) > 1 else ""
        rows.append([f"{who}ham", f"{counts.tn:,}", f"{counts.fp:,}"])
        rows.append([f"{who}spam", f"{counts.fn:,}", f"{counts.tp:,}"])
    yield from _table(rows, ">")


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    heading, *body = rows
    names, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))

    def cells(row: Sequence[str]) -> str:
        return "".join(f"   {c:{align}{w}}" for c, w in zip(row[1:], widths, strict=True)).rstrip()

    yield _heading(f"{heading[0]:<{names + 2}}{cells(heading)}")
    yield from (f"  {row[0]:<{names}}{cells(row)}" for row in body)


def _cases(title: str, cases: Sequence[Case]) -> Iterator[str]:
    yield _heading(f"{title}: {len(cases):,}")
    for case in cases[:_LISTED]:
        verdicts = f"filterd says {label(case.filterd)}, the present filter {label(case.present)}"
        yield safe(f"  In {case.folder}, {verdicts}: {case.subject} <{case.sender}>")
        yield style(f"    {safe(case.source)}", dim=True)
    if len(cases) > _LISTED:
        yield f"  and {len(cases) - _LISTED:,} more, which --json and --html list"


def _heading(text: str) -> str:
    return "\n" + style(text, bold=True)
