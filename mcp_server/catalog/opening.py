"""Opening a Host with every feature behind it."""

from pathlib import Path

from mcp_server.base.home import state_directory
from mcp_server.catalog import toolsets
from mcp_server.host.host import Host


def open_host(home: Path | str | None = None) -> Host:
    """A Host on the state directory `home` (default: `$MOORAGE_HOME`, else the user's data directory).

    ```python
    with open_host() as host:
        caller = host.client("path/to/project", key="my-session")
        host.call(caller, "session.status")
    ```
    """
    return Host(Path(home).resolve() if home else state_directory(), toolsets.find, toolsets.tools)
