"""The `moorage` command. `serve` and `worker` are started by programs, so they skip the libraries for people."""

import sys


def main() -> None:
    if sys.platform == "win32":
        sys.exit("Moorage needs Linux or macOS. On Windows, install and run it inside WSL.")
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
