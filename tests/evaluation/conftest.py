import json

import pytest
from click.testing import CliRunner

from filterd.cli.evaluate import command


class Evaluate:
    """`filterd evaluate` in this process, which saves importing scikit-learn each time."""

    def __init__(self, state):
        self._state = state

    def __call__(self, *arguments, exits=0):
        words = [str(word) for word in ("--state", self._state, *arguments)]
        result = CliRunner().invoke(command, words, catch_exceptions=False, color=True)
        assert result.exit_code == exits, result.output
        return result

    def json(self, *arguments):
        return json.loads(self("--json", *arguments).stdout)


@pytest.fixture
def evaluate(state):
    return Evaluate(state)


@pytest.fixture
def file_in(tmp_path):
    """Puts a message in a folder of the Maildir `tmp_path / user`."""

    def put(folder, flags, raw, user="alice"):
        place = tmp_path / user / folder / "cur"
        for needed in place, tmp_path / user / "cur":
            needed.mkdir(parents=True, exist_ok=True)
        path = place / f"{len(list(place.iterdir()))}.host:2,{flags}"
        path.write_bytes(raw)
        return str(path)

    return put
