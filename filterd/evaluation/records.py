"""Delimited text into records of cells, and the words that count as labels.

csv.Sniffer judges by punctuation, which prose is full of. Here the right reading is the one that
puts a label in most rows.
"""

import contextlib
import csv
import functools
import io
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from filterd.errors import InputError

_DELIMITERS = "\t,;|"
_WORDS = {"spam": True, "true": True, "ham": False, "false": False, "not spam": False}
_NUMBER = re.compile(r"([01])(?:[.,]0+)?(?:e\+?0+)?")  # As a spreadsheet may format it.
_reader = functools.partial(csv.reader, strict=True, skipinitialspace=True)


@dataclass(frozen=True, slots=True)
class TableRecord:
    line: int
    cells: tuple[str, ...]  # Without the empty cells that a spreadsheet pads a row with.

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if -len(self.cells) <= column < len(self.cells) else ""

    def label(self, column: int) -> bool | None:
        """True for spam, False for ham, None if that cell holds no label."""
        word = self.cell(column).strip("\"'").lower()
        number = _NUMBER.fullmatch(word)
        return number[1] == "1" if number else _WORDS.get(word)


def split_records(text: str) -> tuple[list[TableRecord], str]:
    """The records that are not empty, and their delimiter. Raises InputError."""
    csv.field_size_limit(sys.maxsize)  # A cell may be a whole message.
    lines = io.StringIO(text, newline=None).readlines()
    readings = {
        delimiter: _filled(_line_by_line(lines, delimiter))
        for delimiter in _DELIMITERS
        if delimiter in text
    }
    if not readings:
        raise InputError("it has no columns; part text and label by a comma, semicolon or tab")
    delimiter = max(
        readings, key=lambda mark: max(label_counts(readings[mark]).values(), default=0)
    )
    records = readings[delimiter]
    labelled = [any(r.label(c) is not None for c in _columns(r)) for r in records]
    # Where each line is a row, a quote that never closes is text, and must not swallow other rows.
    # Only a title and a header may go without a label, and neither opens a quote that runs on.
    first = labelled.index(True) if True in labelled else 0
    above = lines[: records[first].line - 1] if records else []
    if all(labelled[first:]) and not any(line.count('"') % 2 for line in above):
        return records, delimiter
    try:
        return _filled(_quoted(lines, delimiter)), delimiter
    except InputError:
        if sum(labelled) > 0.9 * len(labelled):
            return records, delimiter  # The few lines without a label are the fault to name.
        raise


def label_counts(records: Sequence[TableRecord]) -> Counter[int]:
    """How many labels each column holds. Column -1 is each record's last cell."""
    return Counter(
        column
        for record in records
        if len(record.cells) > 1
        for column in _columns(record)
        if record.label(column) is not None
    )


def _columns(record: TableRecord) -> range:
    return range(-1, len(record.cells))


def _filled(rows: Iterator[tuple[int, list[str]]]) -> list[TableRecord]:
    records = []
    for line, cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            records.append(TableRecord(line, tuple(cells)))
    return records


def _line_by_line(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        cells = line.rstrip("\n").split(delimiter)
        if '"' in line:
            with contextlib.suppress(csv.Error):
                cells = next(_reader([line], delimiter=delimiter))
        yield number, cells


def _quoted(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """RFC 4180: a quoted cell may hold line breaks."""
    reader = _reader(lines, delimiter=delimiter)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"the row at line {start} opens a quote that does not close at the end of its cell; "
            'close it, and write any quote inside it twice ("")'
        ) from None
