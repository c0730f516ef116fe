"""The `moorage` command. `serve` and `worker` are started by programs, so they skip the libraries for people."""

import os
import sys


def main() -> None:
    if sys.platform == "win32":
        sys.exit("Moorage needs Linux or macOS. On Windows, install and run it inside WSL.")
    if home := os.environ.get("MOORAGE_HOME"):  # Servers, workers and commands each run from another folder.
        os.environ["MOORAGE_HOME"] = os.path.abspath(os.path.expanduser(home))
    command, rest = sys.argv[1:2], sys.argv[2:]
    if command == ["serve"]:
        from mcp_server.cli.serve import serve

        serve(rest)
    elif command == ["worker"]:
        from mcp_server.cli.worker import work

        sys.exit(work(rest))
    else:
        from mcp_server.cli.app import run

        run()
