"""The read by which `moorage status` learns that rescues take much room."""

from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import Arguments, Model
from mcp_server.workspaces.cleanup import rescue

MENTIONED_PAST_BYTES = 2_000_000_000


class RescueUsage(Model):
    unasked_bytes: int
    notice: str | None = None


@operation("rescue.usage", effect="read", risk="person", risk_of=lambda _call, _args: "low")
def measure_rescues(call: Call, args: Arguments) -> RescueUsage:
    """How much room the rescues of build output and services' data take, with a notice if that is over 2 GB."""
    size = sum(saved.summary.bytes for saved in rescue.read_all(call.host).readable if saved.is_unasked)
    usage = RescueUsage(unasked_bytes=size)
    if size > MENTIONED_PAST_BYTES:
        usage.notice = (
            f"Rescues of build output and services' data take {size / 1e9:.1f} GB. "
            "`moorage rescues --prune` shows them, and asks before it deletes them."
        )
    return usage
