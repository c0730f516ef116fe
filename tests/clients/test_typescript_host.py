"""The triage bot of `examples/`, on the official TypeScript SDK."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.triage import check_triage_bot

PROJECT = Path(__file__).parents[2]


@pytest.mark.clients
def test_the_triage_bot(repo, tmp_path):
    (tmp_path / "node_modules").symlink_to(PROJECT / ".cache/clients/node_modules")
    bot = shutil.copy(PROJECT / "examples/triage_bot.ts", tmp_path / "triage_bot.mts")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    check_triage_bot(["node", bot], repo, env={**os.environ, "PATH": path})
