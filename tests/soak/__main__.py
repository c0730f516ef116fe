import argparse
import math
import subprocess
import sys

from benchmarks.harness import sandbox
from tests.soak.mix import MOVES
from tests.soak.run import soak


def move_names(text):
    names = text.split(",")
    known = sorted(move.__name__ for move in MOVES)
    for name in names:
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
    return names


parser = argparse.ArgumentParser(prog="python -m tests.soak")
parser.add_argument(
    "--seconds", type=float, help="End after this long. Default: 600, or no limit with --kills."
)
parser.add_argument("--kills", type=int, default=math.inf, metavar="N", help="End after this many kills.")
parser.add_argument(
    "--moves", type=move_names, default=(), metavar="NAME,…", help="Favour these moves of tests/soak/mix.py."
)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep", metavar="FOLDER", help="If the soak fails, copy all of its state here.")
options = parser.parse_args()
if options.seconds is None:
    options.seconds = 600 if options.kills == math.inf else math.inf

with sandbox() as folder:
    problems = ["The soak itself failed."]
    try:
        problems, summary = soak(folder, options.seconds, options.seed, options.moves, options.kills)
    finally:
        print((folder / "stderr").read_text()[-5000:], end="", file=sys.stderr)
        if problems and options.keep:
            subprocess.run(["cp", "-a", folder, options.keep])
for (operation, outcome), count in sorted(summary["answers"].items()):
    print(f"{count:7,}  {operation}  {outcome}")
print(f"seen: {dict(sorted(summary['outcomes'].items()))}")
print(
    f"{summary['answers'].total():,} answers; {summary['kills'].total():,} killed: {dict(summary['kills'])}"
)
print("\n".join(problems) or "No problem found.")
sys.exit(bool(problems))
