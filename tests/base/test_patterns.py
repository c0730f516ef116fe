import random
import time

import pytest
import regex

from mcp_server.base import patterns


def matches(pattern, text):
    """Where each matching line's match begins."""
    return [
        position for _, _, position in patterns.compiled(pattern).matching_lines(text, time.monotonic() + 20)
    ]


@pytest.mark.parametrize(
    "pattern",
    [r"\w+ listening", r"(?i)(\w+) LISTENING", r"ready|[a-z]+ listening", r"\w+\s\w+", r"x?\w+.*listening"],
)
def test_a_very_long_line_does_not_hide_the_next(pattern):
    assert matches(pattern, "x" * 200_000 + "\nweb listening\n") == [200_001]


def test_a_match_at_the_end_of_a_very_long_line_is_found():
    assert matches(r"\w+ listening", "x" * 200_000 + ";web listening\n") == [200_001]


def test_a_pattern_that_is_rewritten_for_speed_matches_just_where_it_did():
    choose = random.Random(1)
    pieces = r"\w+ \w* \d+? \S++ .+ [ab]+ [^a]* [|(]+ a b 1 - \( \| ( ( (?: ) ) )? )+ | | \1 \b ^ $".split()
    for _ in range(3000):
        pattern = "".join(choose.choices(pieces, k=choose.randint(1, 6)))
        try:
            plain = regex.compile(pattern)
        except regex.error:
            continue
        for _ in range(10):
            line = "".join(choose.choices("ab1-(| ", k=choose.randint(1, 8)))
            expected = [match.start() for match in [plain.search(line)] if match]
            assert matches(pattern, line) == expected, (pattern, line)
