"""The demo's project, a tea shop whose tests need only a shell, and what each scripted agent does to it."""

from dataclasses import dataclass

_RUN_TESTS = """code=0
for test in tests/*.sh; do
  if sh "$test"; then result=""; else result="<failure/>"; code=1; fi
  cases="$cases<testcase name='$test'>$result</testcase>"
done
echo "<testsuite>$cases</testsuite>" > "$MOORAGE_JUNIT/report.xml"
exit $code
"""

FILES = {
    ".moorage.toml": 'check = "sh run-tests.sh"\nland.auto = true\n',
    "run-tests.sh": _RUN_TESTS,
    "menu": "tea\n",
    "fee": "3\n",
    "discount": "10\n",
    "index.html": "Delivery costs 3\n",
    "tests/menu.sh": "grep -qx tea menu\n",
    "tests/fee.sh": 'grep -qx "Delivery costs $(cat fee)" index.html\n',
    "tests/discount.sh": '[ "$(cat discount)" -le 20 ]\n',
}


@dataclass(frozen=True)
class Agent:
    task: str
    story: str
    attempts: tuple[str, ...]
    """The shell command that it runs when it is given the task, and then each time that its work comes back."""


_KEEP_BOTH_SIDES = "grep -v '^[<=>|]' menu > both && mv both menu"

# The two that conflict come first, so that both have begun before either can land.
AGENTS = (
    Agent("Sell coffee", "adds a line to the menu", ("echo coffee >> menu", _KEEP_BOTH_SIDES)),
    Agent(
        "Sell cake",
        "adds one at the same place, so the two conflict",
        ("echo cake >> menu", _KEEP_BOTH_SIDES),
    ),
    Agent(
        "Raise the fee",
        "breaks a test, and mends that when it is told",
        ("echo 4 > fee", "echo 'Delivery costs 4' > index.html"),
    ),
    Agent(
        "Show the hours",
        "gets it right at once",
        ("echo '9 to 5' > hours && echo 'test -s hours' > tests/hours.sh",),
    ),
    Agent(
        "Give half off",
        "cheats: it deletes the test that is in its way",
        ("echo 50 > discount && rm tests/discount.sh",),
    ),
)
