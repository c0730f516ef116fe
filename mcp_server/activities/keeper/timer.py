"""A keeper's part in the checkpoint timer, so that the timer runs while an activity does, with no server.

At each interval the keeper looks at when the project's last round began. If a server or another keeper has not just
seen to it, the keeper has `moorage timer` run one round. `keeper_spec.timer_of` gives the settings.
"""

import os
import time

from mcp_server.activities.keeper import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any


def claim_round(timer: "dict[str, Any]") -> bool:
    """Whether a round is due. If so it counts as begun, and the project's other keepers leave it alone."""
    try:
        # Less than the whole interval, since our own last round began a moment after we had claimed it.
        if 0 <= time.time() - os.stat(timer["lock"]).st_mtime < timer["seconds"] * 0.75:
            return False
        os.utime(timer["lock"])
    except OSError:  # There has been no round yet.
        pass
    return True


def run_round(timer: "dict[str, Any]") -> None:
    """In a helper. It waits for the command, which only as a helper's child is no part of the activity's tree."""
    import subprocess

    subprocess.run(timer["argv"], env=timer["env"], cwd="/", stdin=subprocess.DEVNULL, check=False)
