import copy
import json
import tomllib
from pathlib import Path

import pytest

from scripts.generate import GENERATED
from tests.compatibility.freeze import RELEASES
from tests.compatibility.surface import breaks, present

RELEASED = json.loads((RELEASES / "0.1.0/surface.json").read_text())


@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda release: release.name)
def test_the_only_breaks_of_a_release_are_those_listed_with_a_reason(release):
    deliberate = tomllib.loads((release / "breaks.toml").read_text())
    assert set(breaks(json.loads((release / "surface.json").read_text()), present())) == set(deliberate)
    assert all(reason.strip() for reason in deliberate.values())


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
