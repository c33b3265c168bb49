"""`filterd evaluate`: how well filterd does on labelled mail. It changes nothing."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from filterd.cli.common import json_option, warn, with_settings
from filterd.cli.label_flags import LabelFlag, LabelledCommand
from filterd.config import MODEL_KINDS, ModelKind, Settings
from filterd.errors import InputError

if TYPE_CHECKING:
    from filterd.evaluation.inputs import Inputs
    from filterd.evaluation.samples import Sample
    from filterd.evaluation.splits import Experiment
    from filterd.evaluation.summary import Summary
    from filterd.evaluation.trial import Comparison


@dataclass(frozen=True, slots=True)
class _Call:
    labelled: Sequence[tuple[str, list[str]]]
    tables: tuple[str, ...]
    test_tables: tuple[str, ...]
    kinds: tuple[ModelKind, ...]
    folds: int | None
    test_size: float | None
    seed: int
    as_json: bool
    html: Path | None

    def paths(self, flag: str) -> list[str]:
        return [path for name, paths in self.labelled if name == flag for path in paths]

    @property
    def has_test_set(self) -> bool:
        return bool(self.test_tables or self.paths("test-spam") or self.paths("test-ham"))

    @property
    def methods(self) -> int:
        return (self.folds is not None) + (self.test_size is not None) + self.has_test_set

    @property
    def is_only_maildirs(self) -> bool:
        flags = {name for name, _ in self.labelled}
        return flags == {"maildir"} and not (self.tables or self.kinds or self.methods)


@click.command("evaluate", cls=LabelledCommand, short_help="Measure accuracy on labelled mail.")
@click.option("--spam", cls=LabelFlag, help="Spam: message files, mboxes or folders.")
@click.option("--ham", cls=LabelFlag, help="Good mail, likewise.")
@click.option("--maildir", cls=LabelFlag, help="Maildirs, labelled by folder.")
@click.option("--table", "tables", multiple=True, metavar="FILE", help="A CSV or TSV table.")
@click.option(
    "--model",
    "kinds",
    multiple=True,
    type=click.Choice(MODEL_KINDS),
    help="Repeat it to compare kinds. Default: the model setting.",
)
@click.option("--folds", type=click.IntRange(2), metavar="K", help="Cross-validate. Default: 5.")
@click.option("--test-size", type=float, metavar="F", help="Hold out this share, such as 0.2.")
@click.option("--test-table", "test_tables", multiple=True, metavar="FILE", help="Test on this.")
@click.option("--test-spam", cls=LabelFlag, help="Test on this spam.")
@click.option("--test-ham", cls=LabelFlag, help="Test on this good mail.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32),
    default=0,
    metavar="N",
    help="Split another way. Default: 0.",
)
@click.option("--mbox", is_flag=True, help="Read every mail file as an mbox.")
@click.option("--label-column", metavar="COLUMN", help="A table's labels, by name or number.")
@click.option("--text-column", multiple=True, metavar="COLUMN", help="Its text. Repeatable.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="Its encoding. Default: utf-8.")
@json_option
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write a report with charts, as one page.",
)
@with_settings
def command(
    settings: Settings,
    mbox: bool,
    label_column: str | None,
    text_column: tuple[str, ...],
    encoding: str,
    **options: Any,
) -> None:
    """Measure accuracy on labelled mail or a table; with no input, on what filterd has learned.

    Each message is scored by a model that did not learn it. The state is left as it was.

    With header_prefix set, --maildir alone compares filterd's stamps and the present filter's
    marks against what people did with the mail.
    """
    call = _Call(**options)
    _check(call)

    from filterd.evaluation.inputs import Inputs
    from filterd.evaluation.tables import TableOptions
    from filterd.evaluation.trial import compare

    table_options = TableOptions(encoding, label_column, text_column)
    if settings.on_trial and call.is_only_maildirs:
        reader = Inputs(settings, table_options, mbox)
        if trial := compare(reader.filed(call.paths("maildir")), settings.header_prefix):
            _show_trial(call, trial, reader.notes)
            return
        warn(f"no mail has a verdict in {settings.header_prefix}Status yet, so cross-validating")
    _measure(call, Inputs(settings, table_options, mbox), settings)


def _check(call: _Call) -> None:
    for flag, paths in call.labelled:
        if not paths:
            raise click.UsageError(f"--{flag} needs a PATH, or - for standard input")
    if call.methods > 1:
        raise click.UsageError("choose one of --folds, --test-size and a separate test set")
    if call.test_size is not None and not 0 < call.test_size < 1:
        raise click.UsageError("--test-size is a share between 0 and 1, such as 0.2")
    if call.html and not call.html.exists() and not os.access(call.html.parent, os.W_OK):
        raise click.UsageError(f"--html: {call.html.parent} is no folder that you may write in")


def _show_trial(call: _Call, trial: "Comparison", notes: Sequence[str]) -> None:
    from filterd.cli.evaluate_text import trial_text
    from filterd.evaluation.summary import of_trial

    summary = of_trial(trial, notes)
    _show(call, summary, trial_text(summary, trial))
    if call.html:
        from filterd.evaluation.report import trial_page

        call.html.write_bytes(trial_page(summary, trial))


def _measure(call: _Call, reader: "Inputs", settings: Settings) -> None:
    from msgspec.structs import replace

    from filterd.cli.evaluate_text import results_text
    from filterd.evaluation.measuring import learning_curve, measure
    from filterd.evaluation.summary import of_results

    with _busy("Reading"):
        plan = _plan(call, reader, settings)
    each = {kind: replace(settings, model=kind) for kind in call.kinds or [settings.model]}
    with _busy(f"Learning {len(plan.learned):,} messages and testing"):
        results = [measure(plan, of_kind) for of_kind in each.values()]
    summary = of_results(results, plan, reader.notes)
    _show(call, summary, results_text(summary, results))
    if call.html:
        from filterd.evaluation.report import results_page

        with _busy("Measuring the learning curve"):
            curves = {r.kind: learning_curve(plan, each[r.kind], r.scores) for r in results}
        call.html.write_bytes(results_page(summary, results, curves))


def _plan(call: _Call, reader: "Inputs", settings: Settings) -> "Experiment":
    from filterd.evaluation import splits

    spam, ham, maildirs = map(call.paths, ("spam", "ham", "maildir"))
    if spam or ham or maildirs or call.tables:
        samples = [*reader.labelled(spam, ham, call.tables), *reader.maildirs(maildirs)]
    else:
        samples = _ledger_samples(settings)
    if call.has_test_set:
        test = reader.labelled(call.paths("test-spam"), call.paths("test-ham"), call.test_tables)
        return splits.separate(samples, list(test))
    if call.test_size is not None:
        return splits.hold_out(samples, call.test_size, call.seed)
    return splits.k_fold(samples, call.folds, call.seed)


def _ledger_samples(settings: Settings) -> list["Sample"]:
    from filterd.classifier.consensus import site_examples
    from filterd.evaluation.samples import from_ledger
    from filterd.store.connection import has_store, open_store
    from filterd.store.training import site_labels

    examples = []
    if has_store(settings):
        with open_store(settings) as store, store.database.reading():
            labels = site_labels(store.database)
        examples = site_examples(labels, settings)
    if not examples:
        raise InputError(
            f"nothing is learned in {settings.state} yet; "
            "name labelled mail with --spam and --ham, --maildir or --table"
        )
    return list(map(from_ledger, examples))


def _busy(doing: str) -> AbstractContextManager[object]:
    from rich.console import Console

    return Console(stderr=True).status(doing) if sys.stderr.isatty() else nullcontext()


def _show(call: _Call, summary: "Summary", lines: Iterable[str]) -> None:
    click.echo(json.dumps(summary.json) if call.as_json else "\n".join(lines))
