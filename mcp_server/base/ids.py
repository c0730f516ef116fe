"""Opaque ids, short enough to type."""

import os


def new_id(prefix: str) -> str:
    return f"{prefix}-{os.urandom(6).hex()}"
