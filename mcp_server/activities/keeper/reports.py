"""Sealing what a command wrote to `$MOORAGE_JUNIT`, for whichever process takes it in.

Only the keeper still knows all the secrets that the command began with. It notes those that the files hold
anyway, and no others, so that the reader can mask them.
"""

import marshal
import os

VARIABLE = "MOORAGE_JUNIT"

# In the activity's folder:
OPEN = "junit"
"""Where the command writes."""
SEARCHED = "junit-searched"
"""The same files while the keeper searches them."""
SEALED = "junit-sealed"
"""The same files after that."""
SECRETS = "junit-secrets"
"""The secrets in them, if there are any."""

_LARGEST_SEARCHED = 64_000_000


def seal(secrets: list[bytes]) -> bool:
    """In the activity's folder. Returns whether there were files. Any that it fails to seal are never read."""
    try:
        if not os.listdir(OPEN):
            return False
        os.rename(OPEN, SEARCHED)  # What the command left running cannot add a file after the search.
        found = _found_in(SEARCHED, secrets)
        if found:
            with open(os.open(SECRETS, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                marshal.dump(found, file)
        os.rename(SEARCHED, SEALED)
        os.mkdir(OPEN)
    except (OSError, ImportError):
        pass
    return True


def _found_in(folder: str, secrets: list[bytes]) -> list[bytes]:
    if not secrets:
        return []
    found: set[bytes] = set()
    for parent, _, names in os.walk(folder):
        for name in names:
            path = f"{parent}/{name}"
            # Opening a FIFO would hang, and the reader refuses a larger file.
            if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SEARCHED:
                for reading in _readings(path):
                    found.update(secret for secret in secrets if secret in reading)
    return sorted(found)


def _readings(path: str) -> list[bytes]:
    """The file's text as it is, and with XML's or JSON's escapes undone."""
    with open(path, "rb") as file:
        data = file.read()
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        data = data.decode("utf-16", "replace").encode()
    readings = [data]
    if b"&" in data:
        import html

        readings.append(html.unescape(data.decode(errors="replace")).encode())
    if b"\\" in data:
        import json
        import re

        escapes = r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+'
        text = re.sub(escapes, lambda match: json.loads(f'"{match[0]}"'), data.decode(errors="replace"))
        readings.append(text.encode(errors="replace"))
    return readings
