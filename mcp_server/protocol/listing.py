"""The tool list. It is generated ahead from the declarations, since building it would add a third to start-up."""

import json
from pathlib import Path
from typing import Any


def definitions(toolsets: tuple[str, ...]) -> list[dict[str, Any]]:
    tools = json.loads(Path(__file__).with_name("tools.json").read_bytes())
    return [tool for toolset, tool in tools if toolset in toolsets]
