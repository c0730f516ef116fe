"""The texts of settings that must be kept whole: what a person trusted, and what a landing was asked under.

They may hold a password, so each lies in a file that only its owner can read, and the database has only its name.
The name is the text's hash. So a transaction that is rolled back leaves every row with the text that it had.
"""

import hashlib
from pathlib import Path

from mcp_server.base import versioned_files
from mcp_server.base.database import Database

FORMAT = 1


def keep(db: Database, text: str) -> str:
    """Returns the text's name."""
    name = hashlib.sha256(text.encode()).hexdigest()
    if read(db, name) != text:
        versioned_files.write(_file(db, name), FORMAT, {"text": text})
    return name


def read(db: Database, name: str) -> str | None:
    """None if its file has gone."""
    stored = versioned_files.read(_file(db, name), FORMAT)
    if stored is None:
        return None
    return str(stored["text"])


def _file(db: Database, name: str) -> Path:
    return db.path.parent / "settings" / f"{name}.json"
