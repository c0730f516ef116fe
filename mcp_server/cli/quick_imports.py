"""Importing the SDK with less work. It changes the whole process, so only the `moorage` command uses it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """A Pydantic model's validator is built when first used, and the collector skips what imports make."""
    gc.disable()
    try:
        from pydantic import BaseModel

        BaseModel.model_config["defer_build"] = True  # Every model inherits it.
        yield
    finally:
        gc.freeze()
        gc.enable()
