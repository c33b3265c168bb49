"""filterd backup"""

from pathlib import Path

import click

from filterd.admin.backup import back_up
from filterd.cli.common import safe, with_settings
from filterd.config import Settings


@click.command("backup")
@click.argument("file", type=Path)
@with_settings
def command(settings: Settings, file: Path) -> None:
    """Copy the ledger and the models to one file.

    Mail and learning go on meanwhile.
    """
    counts = back_up(settings, file)
    click.echo(f"Backed up {counts.ham} ham and {counts.spam} spam to {safe(str(file))}")
