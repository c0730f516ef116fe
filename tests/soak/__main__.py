import argparse
import subprocess
import sys

from benchmarks.harness import sandbox
from tests.soak.run import soak

parser = argparse.ArgumentParser(prog="python -m tests.soak")
parser.add_argument("--seconds", type=float, default=600)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep", metavar="FOLDER", help="If the soak fails, copy all of its state here.")
options = parser.parse_args()

with sandbox() as folder:
    problems = ["The soak itself failed."]
    try:
        problems, summary = soak(folder, options.seconds, options.seed)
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
