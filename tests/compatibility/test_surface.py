import copy
import json
from pathlib import Path

import pytest

from scripts.generate import GENERATED
from tests.compatibility.surface import SNAPSHOT, breaks, present

RELEASED = json.loads(SNAPSHOT.read_text())


def test_nothing_in_the_snapshot_is_broken_and_nothing_new_is_missing_from_it():
    surface = present()
    assert list(breaks(RELEASED, surface)) == []
    assert surface == RELEASED, "run `make generate`"


@pytest.mark.parametrize(
    ("side", "change", "is_a_break"),
    [
        ("input", lambda schema: schema["properties"].pop("name"), True),
        ("input", lambda schema: schema["required"].append("name"), True),
        ("input", lambda schema: schema["properties"]["kind"]["enum"].pop(), True),
        ("input", lambda schema: schema["properties"]["stdin"].update(default=True), True),
        ("input", lambda schema: schema["properties"]["waitSeconds"].update(maximum=10), True),
        ("input", lambda schema: schema["properties"].update(extra={"type": "string"}), False),
        ("output", lambda schema: schema["properties"]["activity"]["required"].pop(), True),
        (
            "output",
            lambda schema: schema["properties"]["activity"]["properties"]["ports"].update(items={}),
            True,
        ),
        ("output", lambda schema: schema["properties"].update(extra={"type": "string"}), False),
    ],
)
def test_which_changes_are_breaks(side, change, is_a_break):
    changed = copy.deepcopy(RELEASED)
    change(changed["activity.start"][side])
    assert any(breaks(RELEASED, changed)) == is_a_break


@pytest.mark.parametrize("name", GENERATED)
def test_generated_files_are_fresh(name):
    assert (Path(__file__).parents[2] / name).read_text("utf-8") == GENERATED[name](), "run `make generate`"
