"""A notifier's life: wait until its subject has stood for a moment, and notify the person if it still does."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mcp_server.base import announcing
from mcp_server.base.invisible import made_visible
from mcp_server.base.secrets import Secrets
from mcp_server.catalog.notifying import notices, sending
from mcp_server.host.host import Host
from mcp_server.host.wire import excerpt, printable

SETTLING_SECONDS = 3.0
"""What is answered within this time was seen by a person who is there."""
CLAIM_SECONDS = 30 * 86_400
TITLE_LENGTH = 100
WORDS_LENGTH = 300


def let_settle(announced_at: float) -> None:
    seconds_left = announced_at + SETTLING_SECONDS - time.time()
    time.sleep(max(0, min(seconds_left, SETTLING_SECONDS)))  # The clock may have been set meanwhile.


def notify(host: Host, subject: Sequence[str]) -> None:
    sender = sending.sender_of(host.config)
    notice = notices.of(host, *subject)
    if sender and notice:
        secrets = host.secrets(notice.workspace)
        title = _fit_to_show(f"{notice.headline}: {notice.place()}", secrets, TITLE_LENGTH)
        words = _fit_to_show(notice.words, secrets, WORDS_LENGTH)
        text = f"{words}\n{notice.command}".strip()
        sending.send(host.config, sender, secrets, " ".join(title.split()), text)
    _forget_old_claims(host.home)


def _fit_to_show(text: str, secrets: Secrets, length: int) -> str:
    """Masked before it is shortened, since a part of a secret is no longer known for one."""
    masked = secrets.mask_command(printable(text))
    return excerpt(made_visible(masked).strip(), length)


def _forget_old_claims(home: Path) -> None:
    for claim in (home / announcing.CLAIMS).glob("*"):
        with suppress(OSError):  # Another notifier has removed it.
            if time.time() - claim.stat().st_mtime > CLAIM_SECONDS:
                claim.unlink()
