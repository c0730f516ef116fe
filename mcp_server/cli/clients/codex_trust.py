"""Whether Codex will run a hook. It skips one in silence until the person has trusted it, in `/hooks`.

It records a hash of each trusted hook in the user's config.toml. Moorage reads those records, and never writes one.
"""

import hashlib
import json
import re
from pathlib import Path

from mcp_server.cli.clients import configs
from mcp_server.cli.clients.hook_entries import Handler
from mcp_server.cli.clients.known import CODEX


def skipped(path: Path, handlers: list[Handler]) -> list[str]:
    """The events whose handler, in the file at `path`, is not trusted as it now stands, or is switched off."""
    config = configs.load(CODEX.user_file())
    return [handler.event for handler in handlers if not _will_run(config, path, handler)]


def _will_run(config: dict[str, object], path: Path, handler: Handler) -> bool:
    event = re.sub(r"(?<!^)(?=[A-Z])", "_", handler.event).lower()
    if "hooks" not in handler.entry:  # Codex takes only groups.
        return False
    group = handler.keys[2]
    position = handler.keys[-1]
    definition = {"event_name": event, "hooks": [{"async": False, **handler.entry["hooks"][position]}]}
    if "matcher" in handler.entry:
        definition["matcher"] = handler.entry["matcher"]
    canonical = json.dumps(definition, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"
    for spelling in (path, path.resolve()):
        record = configs.table_at(config, "hooks", "state", f"{spelling}:{event}:{group}:{position}") or {}
        if record.get("trusted_hash") == digest:
            return record.get("enabled") is not False
    return False
