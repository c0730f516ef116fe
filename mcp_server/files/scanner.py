"""Matches a pattern against files, as a program of its own.

A regular expression can take for ever, holds the interpreter while it does, and can only be
stopped by ending its process. It reads one JSON job, and prints one JSON line a match.
"""

import json
import os
import re
import signal
import sys

EXCERPT = 300


def main() -> None:
    job = json.load(sys.stdin)
    signal.alarm(job["seconds"])  # Its default action ends the process, even if the server has died.
    pattern, wanted = re.compile(job["pattern"], job["flags"]), job["most"]
    for name in job["files"]:
        try:
            if os.stat(name).st_size > job["largest"]:
                continue
            with open(name, "rb") as file:
                data = file.read()
        except OSError:
            continue
        if b"\0" in data:
            continue
        text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            if match := pattern.search(line):
                start = max(0, min(match.start() - EXCERPT // 3, len(line) - EXCERPT))
                print(json.dumps([name, number, line[start : start + EXCERPT]]), flush=True)
                if (wanted := wanted - 1) == 0:
                    return


if __name__ == "__main__":
    main()
