"""The real Gemini CLI, against the scripted model."""

import pytest

pytestmark = pytest.mark.clients


def test_it_runs_the_scripts_command_and_tells_the_model_the_output(gemini):
    def steps():
        assert "42" in (yield from gemini.shell("expr 6 + 36"))

    assert "Done." in gemini.run(steps()).stdout
