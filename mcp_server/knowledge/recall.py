"""Knowledge that is offered unasked: in a prompt, and beside a failed command whose output matches a pitfall."""

import re
from dataclasses import dataclass

from mcp_server.base.database import Database
from mcp_server.base.secrets import Secrets
from mcp_server.host.host import Host
from mcp_server.host.wire import excerpt, fitting
from mcp_server.knowledge import index, models, search, store, terms
from mcp_server.knowledge.models import Actor, Entry, Match

TAIL_LENGTH, LINE_LENGTH, LINES, CANDIDATES, ENTRY_LENGTH = 64_000, 500, 60, 20, 8000
MOSTLY = 0.75

_COLOUR = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]")
_CODE = re.compile(r"\b(?:E(?!RROR|XIT|XCEPTION|XPECT)[A-Z]{4,14}|ERR_[A-Z0-9_]{3,60}|[A-Z]{1,5}-?\d{4,5})\b")
_TROUBLE = re.compile(
    r"error|exception|\b(?:err\b|fail|fatal|panic|abort|cannot|can't|could ?n[o']t|unable|denied|refused|invalid"
    r"|missing|not found|no such|no space|no module|undefined|unknown|unsupported|unexpected|timed? ?out|killed"
    r"|out of memory|already (?:in use|exists|allocated)|exceeded|too many|segmentation|locked|expired|mismatch"
    r"|does not|is not|not (?:set|allowed|permitted))|^E\s|错误|失败|异常|无法|找不到|超时|拒绝",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"^\W*+(?:\S++\s++){0,2}\W*+(?:warn|warning|notice|info|debug|hint|deprecated)\b|\w+Warning:"
    r"|\bPASS(?:ED)?\b|^\s*+(?:[✓✔√$>]|ok\b)|\.\.\. ?ok$",
    re.IGNORECASE,
)
_FOLDERS = re.compile(r"(?<![\w@.~/-])(?:~|\.{1,2})?/(?:[\w@.+-]++/)++")
_VOLATILE = re.compile(
    r"\b(?:0x[\da-f]++|(?=[a-f]{0,8}\d)[\da-f]{7,}+|\d[\d.:TZ-]*+[a-z]{0,2})\b", re.IGNORECASE
)
_DETAIL = re.compile(r"(?<!\w)['\"`‘]([^'\"`’\s]{1,200})['\"`’]|(?:(?:\d|host|:|\]):|[Pp]ort )(\d{4,5})\b")
_QUOTATION = re.compile(r"`([^`\n]{8,500})`|\"([^\"\n]{8,500})\"|“([^”\n]{8,500})”")
_SENTENCE_END = re.compile(r"\.\s|[\n。]")

_BOILERPLATE = terms.wholes(
    "error err exception fail failure fatal traceback file line exit code status run build test npm bash "
    "sh make errno process task use 错误 失败 异常"
)
_COMMONPLACE = terms.wholes(
    "ENOENT EACCES EPERM EEXIST EINVAL ECONNREFUSED ECONNRESET ETIMEDOUT ENOTFOUND ELIFECYCLE"
)
"""Codes with so many causes that they identify none."""


@dataclass(frozen=True)
class Line:
    text: str
    terms: set[str]
    words: set[str]
    """What is particular to it: no folder, number, hash or word that any failure has."""
    details: list[set[str]]
    """The terms of each name that it quotes, and of each port. The same message about another is another fault."""


def read(text: str) -> Line:
    local = _FOLDERS.sub("", text)
    details = [terms.wholes(name or port) for name, port in _DETAIL.findall(local)]
    words = terms.wholes(_VOLATILE.sub(" ", local)) - _BOILERPLATE
    return Line(text, set(terms.of_text(text)), words, [detail for detail in details if detail])


def error_lines(output: str) -> list[Line]:
    """The lines that report trouble, and the last one, where a program often just says why it stops."""
    plain = _COLOUR.sub("", output[-TAIL_LENGTH:])
    lines = [line.strip()[:LINE_LENGTH] for line in plain.splitlines() if line.strip()]
    reports = [line for line in lines if _TROUBLE.search(line) or _CODE.search(line)] + lines[-1:]
    # A cause is often followed by a hundred lines of one consequence, which differ only in their numbers.
    distinct = list(
        {re.sub(r"\d++", "", line): line for line in reports if not _HARMLESS.search(line)}.values()
    )
    if len(distinct) > LINES:
        distinct = distinct[: LINES // 2] + distinct[-LINES // 2 :]
    return [read(line) for line in distinct]


def strength(lines: list[Line], title: str, content: str) -> tuple[int, str]:
    """How many words the entry shares with the line that it matches best, and that line. 0 if none is clear."""
    text = f"{title}\n{content[:ENTRY_LENGTH]}"
    everything, heading = set(terms.of_text(text)), read(title)
    sentences = [set(terms.of_text(sentence)) for sentence in _SENTENCE_END.split(text)]
    quoted = [part for found in _QUOTATION.findall(text) for part in found if _TROUBLE.search(part)]
    messages = [message for message in map(read, quoted) if len(message.words) >= 2]

    def says(line: Line, message: Line, share: float) -> bool:
        same_details = all(detail <= line.terms for detail in message.details)
        return same_details and len(message.words & line.terms) >= share * len(message.words)

    def is_clear(line: Line) -> bool:
        codes = terms.wholes(" ".join(_CODE.findall(line.text))) & everything
        named = [detail <= everything for detail in line.details]
        if codes - _COMMONPLACE or (codes and any(named)):
            return True
        if len(heading.words) >= 2 and says(line, heading, MOSTLY if all(named) else 1):
            return True
        if any(says(line, message, 1) for message in messages):
            return True
        needed = max(3, MOSTLY * len(line.words))
        return all(named) and any(len(line.words & sentence) >= needed for sentence in sentences)

    return max(
        ((len(line.words & everything), line.text) for line in lines if is_clear(line)), default=(0, "")
    )


def matching(db: Database, output: str) -> tuple[Entry, str] | None:
    """The published pitfall that fits best, and why."""
    lines = error_lines(output)
    if not (words := sorted({word for line in lines for word in line.words})):
        return None
    seqs = index.best(db, index.PUBLISHED, words, CANDIDATES, required=index.facets("pitfall", []))
    entries = store.by_seq(db, seqs)
    fits = [
        (strength(lines, entries[seq].title, entries[seq].content), entries[seq])
        for seq in seqs
        if seq in entries
    ]
    clear = [
        (shared, line, entry) for (shared, line), entry in fits if shared and entry.status == "published"
    ]
    if not clear:
        return None
    _, line, entry = max(clear, key=lambda fit: fit[0])
    return entry, f"matches this line of the output: {excerpt(Secrets().mask(line))}"


__all__ = ["Match", "inject", "pitfall_for"]


def inject(
    host: Host,
    query: str,
    *,
    session_id: str | None,
    purpose: str,
    limit: int = 3,
    provider: str | None = None,
) -> list[Match]:
    """Published matches for free text of any length. Each is counted as used, for `purpose`."""
    if not models.load_settings(host.config).auto_inject:
        return []
    hits = search.search(host, query, limit=limit, provider=provider).hits
    return [_offer(host, entry, why, session_id, purpose) for entry, why in hits]


def pitfall_for(host: Host, error_text: str, *, activity_id: str, session_id: str | None) -> Match | None:
    """The published pitfall that clearly matches a failed command's output. It is counted once per activity."""
    if not (store.has_pitfalls(host.db) and models.load_settings(host.config).auto_inject):
        return None
    found = matching(host.db, error_text)
    return _offer(host, *found, session_id, "a failed command", activity_id) if found else None


def _offer(
    host: Host, entry: Entry, why: str, session_id: str | None, purpose: str, activity_id: str | None = None
) -> Match:
    with host.db.transaction():
        if store.record(host.db, entry.id, "injected", Actor("host", session_id), purpose[:200], activity_id):
            store.count_use(host.db, entry.id)
    content = fitting(entry.content, 2000)
    if content != entry.content:
        content += "… (knowledge.get has the rest)"
    return Match(id=entry.id, title=entry.title, content=content, kind=entry.kind, why=why)
