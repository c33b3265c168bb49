"""filterd history"""

import json

import click

from filterd.cli.common import iso_time, json_option, local_time, safe, with_settings
from filterd.config import Settings
from filterd.learning.teaching import owner_named
from filterd.store import reports
from filterd.store.connection import open_store


@click.command("history")
@click.option("-u", "--user", metavar="USER", help="List this person's labels instead.")
@json_option
@with_settings
def command(settings: Settings, user: str | None, as_json: bool) -> None:
    """List the learn runs, newest first.

    `undo RUN` takes a run back. `learn -u USER --forget KEY` takes back one label.
    """
    with open_store(settings) as store:
        if user is None:
            _show_runs(reports.runs(store.database), as_json)
        else:
            _show_labels(reports.labels_of_owner(store.database, owner_named(user)), as_json)


def _show_runs(runs: list[reports.RunSummary], as_json: bool) -> None:
    if not as_json:
        click.echo(f"{'run':>6}  {'when':16} {'ham':>7} {'spam':>7} {'forgot':>6}  who and what")
    for run in runs:
        if as_json:
            click.echo(json.dumps(run._asdict() | {"started": iso_time(run.started)}))
            continue
        who = f"{run.users} users" if run.users > 1 else run.user or "site"
        click.echo(
            f"{run.run:6}  {local_time(run.started)} {run.ham:7} {run.spam:7} {run.forgotten:6}  "
            f"{'(undone) ' * run.undone}{safe(who)}: {safe(run.source)}"
        )


def _show_labels(labels: list[reports.LabelRecord], as_json: bool) -> None:
    if not as_json:
        click.echo(f"{'key':32}  label  {'origin':10}  {'when':16}  run")
    for label in labels:
        fields = label_fields(label)
        row = "{key}  {label:5}  {origin:10}  {when}  {run}"
        when = local_time(label.learned)
        click.echo(json.dumps(fields) if as_json else row.format(when=when, **fields))


def label_fields(label: reports.LabelRecord) -> dict[str, object]:
    return {
        "key": label.key.hex(),
        "label": "spam" if label.spam else "ham",
        "user": label.user,
        "origin": label.origin.name.lower(),
        "run": label.run,
        "learned": iso_time(label.learned),
    }
