"""The keeper: the detached process that owns one activity.

It runs as `python -I -S` and imports only small standard modules (no `typing`, `json`, `re` or `enum`),
because its start-up is on the path of every command and one of it lives beside each. Its folder holds:

    lock       held for as long as the keeper lives
    state      its record (record.py)
    control    a FIFO of one-line orders: `stop GRACE`, `data HEX`, `close`
    log/       output, in segments named by their offset (logfile.py)
    masked     a trace of each value that the log hides, so that patterns still match (secrets.py)
    seen       without a subreaper: the processes that were proven to be its own (../processes.py)
    stop.json  how to run its stop command without it, if that can be stored without a secret
    plan.json, report.json   in an environment: see environments/engine.py
    junit/     the command's `$MOORAGE_JUNIT`, and beside it what that becomes (reports.py)
    children/  an empty file for each child activity
"""

TYPE_CHECKING = False

ROOT = __file__.rsplit("/", 4)[0]
"""The folder that holds the `mcp_server` package."""


def command_line(python: str, module: str, folder: str, title: str = "moorage-keeper") -> list[str]:
    """How to run `module.main()` for the activity in `folder`, with nothing but the standard library."""
    program = f"import sys;sys.path.append(sys.argv[1]);import mcp_server.activities.{module} as m;m.main()"
    return [python, "-I", "-S", "-c", program, ROOT, title, folder]
