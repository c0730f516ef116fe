"""MOORAGE_TEST_SEQUENCES and MOORAGE_TEST_SEED set the long run. A failure prints its steps, shrunk."""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.promises.forked_workers import forked_workers
from tests.promises.machine import DailyWork
from tests.promises.pull_requests import ByPullRequest
from tests.promises.queueing import Queueing
from tests.promises.situations import Templates

SEQUENCES = int(os.environ.get("MOORAGE_TEST_SEQUENCES", "300"))
SEED = os.environ.get("MOORAGE_TEST_SEED", "0")
SHARES = 6
"""The long run is split, so that several cores can work on it."""
STEPS = 10


@pytest.fixture
def run(tmp_path):
    """Run so many sequences from a seed, and return how often each kind of step ran."""
    with (Path.home() / ".gitconfig").open("a") as config:
        config.write('[protocol "file"]\nallow = always\n')  # For the submodule.
        config.write("[maintenance]\nauto = false\n")  # One process fewer for each commit.
    templates = Templates(tmp_path / "templates")

    def run_sequences(count, chosen_seed, machine=DailyWork):
        tally = Counter()

        @seed(chosen_seed)
        def new_machine():
            return machine(tmp_path, templates, tally)

        run_state_machine_as_test(
            new_machine, settings=settings(max_examples=count, stateful_step_count=STEPS)
        )
        return tally

    return run_sequences


def test_a_few_sequences_keep_the_promises_with_real_workers(run):
    tally = run(4, "sample")
    assert tally["land: landed"], "the sample must reach a landing"


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_many_sequences_keep_the_promises(run, share, capsys):
    count = len(range(share, SEQUENCES, SHARES))
    if count == 0:
        pytest.skip("the other shares have all the sequences")
    with forked_workers():
        tally = run(count, f"{SEED}/{share}")
    counts = ", ".join(f"{kind} {number}" for kind, number in sorted(tally.items()))
    with capsys.disabled():  # Of a parallel run's output, only stderr is shown.
        print(f"\nSeed {SEED}, share {share}: {counts}", file=sys.stderr)


def test_a_few_sequences_with_a_forge_keep_the_promises(run):
    tally = run(3, "sample", ByPullRequest)
    assert tally["morning: delivered"], "the sample must reach a delivery"


@pytest.mark.slow
def test_many_sequences_with_a_forge_keep_the_promises(run, capsys):
    tally = run(SEQUENCES // 3, SEED, ByPullRequest)
    with capsys.disabled():
        print(f"\nSeed {SEED}, with a forge: {dict(sorted(tally.items()))}", file=sys.stderr)


def run_queueing(folder, count, chosen_seed):
    tally = Counter()

    @seed(chosen_seed)
    def new_machine():
        return Queueing(folder, tally)

    chosen = settings(max_examples=count, stateful_step_count=6, phases=[Phase.generate])
    run_state_machine_as_test(
        new_machine, settings=chosen
    )  # Its steps overlap, so a shrunk one would differ.
    return tally


def test_a_few_overlapping_landings_keep_the_promises(tmp_path):
    assert run_queueing(tmp_path, 2, "sample")["landed"]


@pytest.mark.slow
def test_many_overlapping_landings_keep_the_promises(tmp_path, capsys):
    tally = run_queueing(tmp_path, SEQUENCES // 10, SEED)
    with capsys.disabled():
        print(f"\nSeed {SEED}, overlapping landings: {dict(tally)}", file=sys.stderr)
    assert all(tally[kind] for kind in ("kills", "reused", "approved: True", "side by side"))
