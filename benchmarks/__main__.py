"""`python -m benchmarks [TOPIC…]` prints each topic's figures as a Markdown table."""

import sys
from importlib import import_module

TOPICS = (
    "server",
    "commands",
    "hooks",
    "activities",
    "history",
    "reports",
    "workspaces",
    "day",
    "reading",
    "environments",
    "knowledge",
    "devloop",
    "do",
)

for topic in sys.argv[1:] or TOPICS:
    figures = import_module(f"benchmarks.{topic}").run()
    print(
        f"\n## {topic}\n\n| measure | Moorage | baseline | ratio | target | met |\n|---|---|---|---|---|---|"
    )
    for figure in figures:
        value, baseline = (
            "" if number is None else f"{number:,.{0 if number >= 100 else 2}f} {figure.unit}".strip()
            for number in (figure.value, figure.baseline)
        )
        ratio = f"{figure.value / figure.baseline:.2f}×" if figure.baseline else ""
        met = {True: "yes", False: "NO", None: ""}[figure.met]
        against = f"{baseline} ({figure.against})" if figure.against else baseline
        print(f"| {figure.measure} | {value} | {against} | {ratio} | {figure.target} | {met} |", flush=True)
