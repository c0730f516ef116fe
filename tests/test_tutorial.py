"""docs/tutorial.md is run as written: its `sh` blocks in one shell, and each `text` block is expected in the output."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from examples.scripted_model import ScriptedModel
from tests.planning.doing.crew import Crew
from tests.support.clients import MOORAGE, eventually, moorage

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"
SEPARATOR = "--- end of a block ---"


@pytest.fixture
def model():
    crew = Crew()
    crew.attempts["Make tea cost 7"] = ["echo 'TEA = 7' > prices.py; echo 'Tea costs 7' > index.html"]
    with ScriptedModel(crew) as scripted:
        yield scripted


def test_the_tutorial_prints_what_it_shows_and_lands_the_changes(tmp_path, model):
    blocks = re.findall(r"(?ms)^```(sh|text)\n(.*?)^```$", TUTORIAL.read_text("utf-8"))
    programs, scratch = tmp_path / "bin", tmp_path / "scratch"
    programs.mkdir()
    scratch.mkdir()
    for name, words in {"moorage": MOORAGE, "python3": [sys.executable]}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (programs / name).chmod(0o755)

    script = "".join(f"{text}echo '{SEPARATOR}'\n" for kind, text in blocks if kind == "sh")
    done = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=scratch,
        env={**os.environ, **model.environment, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stdout

    outputs, printed = iter(done.stdout.split(SEPARATOR)), ""
    for kind, text in blocks:
        if kind == "sh":
            printed = next(outputs)
            continue
        for line in text.splitlines():
            pattern = ".+".join(map(re.escape, line.split("…")))
            assert re.search(f"(?m)^{pattern}$", printed), f"{line!r} is not in:\n{printed}"

    for command in re.findall(r"(?m)^  (?:Read|Land) it: moorage (.*)$", printed):
        moorage(*command.split(), cwd=scratch / "shop")
    eventually(lambda: not list(scratch.glob("shop.worktrees/make-tea-*")), 60)

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=scratch / "shop", text=True).splitlines()

    assert git("log", "--format=%s", "main") == [
        "Make tea cost 7",
        "Show the new price",
        "Raise the price of tea",
        "Open the shop",
    ]
    assert git("status", "--porcelain") == []
    assert git("show", "main:NEWS") == ["Tea is dearer from Monday."]
    assert not (scratch / "shop.worktrees/dearer-tea").exists()
