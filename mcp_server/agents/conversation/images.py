"""Images for a prompt, from files or data: URLs."""

import base64
import binascii
import os
import re
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.files import text
from mcp_server.files.confinement import Fence
from mcp_server.host.call import Call
from mcp_server.host.wire import excerpt
from mcp_server.llm.messages import Image

MAX_BYTES = 5 * 1024 * 1024

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def load(call: Call, source: str) -> Image:
    """The type is read from the bytes: providers refuse an image whose label is wrong."""
    if source.startswith("data:"):
        name = "An image given as a data: URL"
        try:
            data = base64.b64decode(source.partition(";base64,")[2])
        except (binascii.Error, ValueError):
            raise MoorageError(
                "INVALID_ARGUMENT", f"{name} is not valid base64.", "Encode it again."
            ) from None
    else:
        name = excerpt(source)
        with text.explained(name):
            data = text.read_bytes(_locate(call, source), name)
    if len(data) > MAX_BYTES:
        raise MoorageError("LIMIT_EXCEEDED", f"{name} is over the limit of 5 MiB.", "Scale it down.")
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data):
            return Image(media_type, base64.b64encode(data).decode())
    raise MoorageError(
        "INVALID_ARGUMENT", f"{name} is not a PNG, JPEG, GIF or WebP image.", "Convert it to one."
    )


def _locate(call: Call, source: str) -> Path:
    """A screenshot may be anywhere, but a hosted agent reads only what its file tools could."""
    if call.caller.kind == "agent":
        return Fence.of(call).resolve(source)
    if os.path.isabs(source):
        return Path(source)
    return call.workspace.root / source
