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
    with tarfile.open(fileobj=destination, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        paths = [f"{plan['root']}/{name}" for name in plan["files"]]
        if plan["scratch"]:
            paths += [entry.path for entry in os.scandir(plan["scratch"])]
        for path in paths:
            is_in_worktree = path.startswith(f"{plan['root']}/")
            with suppress(FileNotFoundError):  # Git tracks it, and the user has deleted it.
                archive.add(path, recursive=not is_in_worktree, filter=_as_sent)
        if plan["cwd"] != plan["root"]:
            archive.add(plan["cwd"], recursive=False, filter=_as_sent)
        for name, text in own_files.items():
            content = os.fsencode(text)
            member = tarfile.TarInfo(f"moorage/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _as_sent(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Without its owner. A `.git` is not sent at all."""
    if member.name.endswith("/.git"):
        return None
    member.uid = 0
    member.gid = 0
    member.uname = ""
    member.gname = ""
    return member


def wanted(plan: Json) -> list[str]:
    """The paths to bring back, relative to `/`."""
    paths = [os.path.normpath(f"{plan['root']}/{name}") for name in plan["collect"]]
    if plan["scratch"]:
        paths.append(plan["scratch"])
    if plan.get("reports"):  # Release 0.2.0's plans have none.
        paths.append(plan["reports"])
    return [f".{path}" for path in paths]


def receive(source: io.BufferedReader, plan: Json, sent_at: float, aside: str) -> list[str]:
    """Write the plain files that were asked for. One that has changed here meanwhile goes under `aside`."""
    allowed = tuple(f"{path.removeprefix('.')}/" for path in wanted(plan))
    sent = {f"{plan['root']}/{name}" for name in plan["files"]} - set(plan["absent"])
    remarks = []
    room = MOST_COLLECTED_BYTES
    if not source.peek(1):
        return []
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for member in archive:
                if member.isdir():
                    continue
                path = os.path.normpath(f"/{member.name.lstrip('/')}")
                if not (member.isfile() and _may_be_written(path, allowed, plan["root"])):
                    remarks.append(f"Not collected, since it is no plain file of what was asked for: {path}")
                    continue
                room -= member.size
                if room < 0:
                    return [*remarks, "Collecting stopped at the limit of 1 GiB."]
                copy = f"{aside}{path}"
                _extract(archive, member, copy)
                was_sent = path in sent
                unchanged_since = sent_at if was_sent else plan["listed_at"]
                if not _put_in_place(copy, path, unchanged_since, was_sent):
                    remarks.append(
                        f"{path} changed here meanwhile, and was left alone. The pod's version is {copy}"
                    )
    except (tarfile.TarError, OSError) as problem:
        remarks.append(f"Collecting failed: {problem}")
    return remarks


def _may_be_written(path: str, allowed: tuple[str, ...], root: str) -> bool:
    """Whether it was asked for, is reached through no link, and is in no `.git`."""
    if not f"{path}/".startswith(allowed) or os.path.realpath(path) != path:
        return False
    return "/.git/" not in f"{path.removeprefix(root).lower()}/"


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, copy: str) -> None:
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    with open(copy, "wb") as file:
        shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
    os.chmod(copy, (member.mode & 0o755) | 0o600)


def _put_in_place(copy: str, path: str, unchanged_since: float, was_sent: bool) -> bool:
    """False, and `copy` stays, if that would overwrite a change that was made here."""
    if os.path.isfile(path) and filecmp.cmp(copy, path, shallow=False):
        os.unlink(copy)
        return True
    if _has_changed(path, unchanged_since, was_sent):
        return False
    os.makedirs(os.path.dirname(path), exist_ok=True)
    shutil.move(copy, f"{path}.moorage-new")  # It may cross file systems, so only the last step is atomic.
    os.replace(f"{path}.moorage-new", path)
    return True


def _has_changed(path: str, since: float, was_sent: bool) -> bool:
    if not os.path.exists(path):
        return was_sent  # Then it has been deleted here.
    return os.path.isdir(path) or os.stat(path).st_ctime >= since
