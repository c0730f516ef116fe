"""Writing small git objects without git, as gitformat-loose(5) lays them out.

A checkpoint is taken before most commands, and starting git for each of its notes would cost more than all else.
"""

import hashlib
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LooseObjects:
    folder: Path
    """An object folder that nobody else reads yet."""
    algorithm: str
    """`sha1` or `sha256`."""

    def blob(self, data: bytes) -> str:
        return self._write("blob", data)

    def tree(self, folders: Mapping[str, str], files: Mapping[str, str]) -> str:
        """Each mapping gives the object id of each name."""
        # Git sorts a folder as if its name ended in a slash.
        entries = [(f"{name}/", f"40000 {name}", object_id) for name, object_id in folders.items()]
        entries += [(name, f"100644 {name}", object_id) for name, object_id in files.items()]
        lines = [
            heading.encode() + b"\0" + bytes.fromhex(object_id) for _, heading, object_id in sorted(entries)
        ]
        return self._write("tree", b"".join(lines))

    def commit(self, tree: str, message: str) -> str:
        """With no parent."""
        signature = f"Moorage <moorage@moorage.invalid> {int(time.time())} +0000"
        text = f"tree {tree}\nauthor {signature}\ncommitter {signature}\n\n{message}"
        return self._write("commit", text.encode())

    def _write(self, kind: str, content: bytes) -> str:
        whole = f"{kind} {len(content)}\0".encode() + content
        object_id = hashlib.new(self.algorithm, whole).hexdigest()
        file = self.folder / object_id[:2] / object_id[2:]
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(zlib.compress(whole))
        return object_id
