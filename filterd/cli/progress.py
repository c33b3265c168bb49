"""A progress bar on standard error, if that is a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator


class Progress:
    """`advance` counts a message; `fitting` shows that the reading is over."""

    advance: Callable[[], object] = staticmethod(lambda: None)
    fitting: Callable[[], object] = staticmethod(lambda: None)


@contextlib.contextmanager
def progress_bar(total: Callable[[], int | None], wanted: bool = True) -> Iterator[Progress]:
    progress = Progress()
    if not (wanted and sys.stderr.isatty()):
        yield progress
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=total())
        progress.advance = lambda: bar.advance(task)
        progress.fitting = lambda: bar.update(task, description="Fitting")
        yield progress
