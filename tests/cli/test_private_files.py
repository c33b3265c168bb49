"""What a command writes tells of people's mail, so nobody else may read it."""

import pytest

from tests.support import mail


@pytest.mark.parametrize("was_there", [False, True])
@pytest.mark.parametrize("command", ["evaluate", "export", "backup"])
def test_output_is_for_its_owner_alone(filterd, trained, tmp_path, command, was_there):
    output, options = tmp_path / "output", ()
    if command == "evaluate":
        ham, spam = mail.write_training_mail(tmp_path, 2)
        options = "--ham", ham, "--spam", spam, "--test-ham", ham, "--html"
    if was_there:
        output.touch()
        output.chmod(0o644)
    filterd(command, *options, output, umask=0)
    assert output.stat().st_size and output.stat().st_mode & 0o777 == 0o600


def test_a_new_state_holds_nothing_that_is_open_to_all(filterd, state, tmp_path):
    ham, spam = mail.write_training_mail(tmp_path, 20)
    filterd("learn", "--ham", ham, "--spam", spam, umask=0)
    filterd("filter", stdin=mail.ham(), umask=0)
    filterd("backup", tmp_path / "backup")
    filterd("restore", "--force", tmp_path / "backup", umask=0)
    assert [path for path in (state, *state.rglob("*")) if path.stat().st_mode & 0o007] == []
