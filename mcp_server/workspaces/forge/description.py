"""A request's title and body.

Our part of a body stands between two markers. The first holds digests of the base, the title and the text as we
wrote them, so whatever a person has changed since is known, on any machine, and is kept.
"""

import hashlib
import re
from collections.abc import Callable, Sequence

from mcp_server.host.wire import excerpt, printable
from mcp_server.vcs.objects import Commit
from mcp_server.workspaces import verdict
from mcp_server.workspaces.changes import targets
from mcp_server.workspaces.forge.protocol import Request, Wording
from mcp_server.workspaces.verdict import Verdict

MOST_CHARACTERS = 25_000
"""For the commits and for the verdict, each. GitHub takes 65,536 in all."""
_OURS = re.compile(
    r"^<!-- moorage base:(?P<base>\w+) title:(?P<title>\w+) text:(?P<digest>\w+) -->\r?$"
    r"(?P<text>.*?)^<!-- /moorage -->",
    re.MULTILINE | re.DOTALL,
)


def write(
    branch: str, base: str, commits: Sequence[Commit], checked: Verdict | None, hide: Callable[[str], str]
) -> Wording:
    """`checked` is None if no check ran."""
    described = [commit for commit in commits if len(commit.parents) < 2] or commits
    subject = hide(printable(described[0].subject)).strip() or branch
    title = excerpt(" ".join(subject.split()), 200)
    messages = "\n\n".join(f"{commit.id[:10]} {commit.message.strip()}" for commit in described)
    parts = ["**Commits**", _as_text(hide(printable(messages)))]
    if checked is None:
        parts.append("**Untested:** the project has no check.")
    else:
        with_concerns = ", with concerns" if checked.concerns else ""
        parts.append(f"**The project's check passed{with_concerns}.**")
        lines = [f"{commits[-1].id[:10]} on top of {base}", *verdict.lines(checked)]
        parts.append(_as_text(hide(printable("\n".join(lines)))))
    return Wording(base, title, _marked(_digest(base), _digest(title), "\n\n".join(parts)))


def changes_to(request: Request, wanted: Wording) -> dict[str, str]:
    """What to send to bring it up to date."""
    changes = {}
    if request.base != wanted.base:
        changes["base"] = wanted.base
    old = _OURS.search(request.body)
    if old and old["title"] == _digest(request.title) and request.title != wanted.title:
        changes["title"] = wanted.title
    if old is None:
        body = f"{request.body}\n\n{wanted.body}".lstrip("\n")
    else:
        edited = ""
        if old["digest"] != _digest(old["text"]):  # It is the person's now, so it moves out of the markers.
            edited = old["text"].strip("\r\n") + "\n\n"
        body = request.body[: old.start()] + edited + wanted.body + request.body[old.end() :]
    if _digest(body) != _digest(request.body):
        changes["body"] = body
    return changes


def has_a_chosen_base(request: Request) -> bool:
    """Whether its base is a person's choice. In one that we did not write, any but a lasting one is a parent."""
    ours = _OURS.search(request.body)
    if ours is None:
        return bool(targets.LASTING_NAME.fullmatch(request.base))
    return ours["base"] != _digest(request.base)


def _marked(base: str, title: str, text: str) -> str:
    return f"<!-- moorage base:{base} title:{title} text:{_digest(text)} -->\n\n{text}\n\n<!-- /moorage -->"


def _as_text(text: str) -> str:
    """An indented block is code to Markdown, and no line of it can be a marker or one of GitLab's quick actions."""
    indented = "\n".join(f"    {line}".rstrip() for line in text.splitlines())
    if len(indented) > MOST_CHARACTERS:
        return indented[:MOST_CHARACTERS].rstrip() + "\n\nThe rest is left out."
    return indented


def _digest(text: str) -> str:
    """A forge's editor changes line ends, and trims."""
    return hashlib.sha256(ascii(text.split()).encode()).hexdigest()[:12]
