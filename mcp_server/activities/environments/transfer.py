"""Sending a worktree's files to a pod, and taking results back. The pod is not trusted with where they go."""

import filecmp
import io
import os
import shutil
import tarfile
from contextlib import suppress
from typing import IO

from mcp_server.activities.environments.engine import Json

MOST_COLLECTED_BYTES = 2**30


def send(destination: IO[bytes], plan: Json, own_files: dict[str, str]) -> None:
    """As a tar archive to unpack at `/`. `own_files` go to /moorage, last and in order."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if member.name.endswith("/.git") else member

    with tarfile.open(fileobj=destination, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        paths = [f"{plan['root']}/{name}" for name in plan["files"]]
        for path in paths + (
            [entry.path for entry in os.scandir(plan["scratch"])] if plan["scratch"] else []
        ):
            with suppress(FileNotFoundError):  # Git tracks it, and the user has deleted it.
                archive.add(path, recursive=not path.startswith(f"{plan['root']}/"), filter=anonymous)
        if plan["cwd"] != plan["root"]:
            archive.add(plan["cwd"], recursive=False, filter=anonymous)
        for name, text in own_files.items():
            member = tarfile.TarInfo(f"moorage/{name}")
            member.size = len(content := os.fsencode(text))
            archive.addfile(member, io.BytesIO(content))


def wanted(plan: Json) -> list[str]:
    """The paths to bring back, relative to `/`."""
    paths = [
        *(os.path.normpath(f"{plan['root']}/{name}") for name in plan["collect"]),
        *filter(None, [plan["scratch"]]),
    ]
    return [f".{path}" for path in paths]


def receive(source: io.BufferedReader, plan: Json, sent_at: float, aside: str) -> list[str]:
    """Write the plain files that were asked for. One that has changed here meanwhile goes under `aside`."""
    allowed = tuple(f"{path[1:]}/" for path in wanted(plan))
    sent = {f"{plan['root']}/{name}" for name in plan["files"]} - set(plan["absent"])
    remarks, room = [], MOST_COLLECTED_BYTES
    if not source.peek(1):
        return []
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for member in (each for each in archive if not each.isdir()):
                path = os.path.normpath(f"/{member.name.lstrip('/')}")
                is_inside = f"{path}/".startswith(allowed) and os.path.realpath(path) == path
                if (
                    not (member.isfile() and is_inside)
                    or "/.git/" in f"{path.removeprefix(plan['root']).lower()}/"
                ):
                    remarks.append(f"Not collected, since it is no plain file of what was asked for: {path}")
                    continue
                if (room := room - member.size) < 0:
                    return [*remarks, "Collecting stopped at the limit of 1 GiB."]
                copy = f"{aside}{path}"
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                with open(copy, "wb") as file:
                    shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
                os.chmod(copy, member.mode & 0o755 | 0o600)
                if not _put_in_place(
                    copy, path, sent_at if path in sent else plan["listed_at"], path in sent
                ):
                    remarks.append(
                        f"{path} changed here meanwhile, and was left alone. The pod's version is {copy}"
                    )
    except (tarfile.TarError, OSError) as problem:
        remarks.append(f"Collecting failed: {problem}")
    return remarks


def _put_in_place(copy: str, path: str, sent_at: float, was_sent: bool) -> bool:
    if os.path.isfile(path) and filecmp.cmp(copy, path, shallow=False):
        os.unlink(copy)
        return True
    has_changed = (
        os.path.isdir(path) or os.stat(path).st_ctime >= sent_at if os.path.exists(path) else was_sent
    )
    if has_changed:
        return False
    os.makedirs(os.path.dirname(path), exist_ok=True)
    shutil.move(copy, f"{path}.moorage-new")  # It may cross file systems, so only the last step is atomic.
    os.replace(f"{path}.moorage-new", path)
    return True
