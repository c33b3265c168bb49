"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

from filterd.errors import FilterdError

# A problem means that mail is, or will be, held up, bounced or left unfiltered.
Level = Literal["ok", "skipped", "warning", "problem"]


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    text: str
    cure: str = ""

    @classmethod
    def from_error(cls, error: FilterdError | str, level: Level = "problem") -> "Finding":
        """Errors read "cause; cure"."""
        text, _, cure = str(error).partition("; ")
        return cls(level, text, cure)


def ok(text: str) -> Finding:
    """Shown only if the check finds no fault."""
    return Finding("ok", text)


def skipped(text: str) -> Finding:
    return Finding("skipped", text)


def warning(text: str, cure: str) -> Finding:
    return Finding("warning", text, cure)


def problem(text: str, cure: str) -> Finding:
    return Finding("problem", text, cure)
