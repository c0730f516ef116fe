"""Knowledge that is offered unasked: in a prompt, and beside a failed command whose output matches a pitfall."""

import re
from dataclasses import dataclass

from mcp_server.base.database import Database
from mcp_server.base.secrets import Secrets
from mcp_server.host.host import Host
from mcp_server.host.wire import excerpt, fitting
from mcp_server.knowledge import index, models, search, store, terms
from mcp_server.knowledge.models import Actor, Entry, Match

# How much is compared: of the output, of one line, how many lines, how many entries, and of one entry.
TAIL_LENGTH = 64_000
LINE_LENGTH = 500
LINES = 60
CANDIDATES = 20
ENTRY_LENGTH = 8000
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
    by_wording = {re.sub(r"\d++", "", line): line for line in reports if not _HARMLESS.search(line)}
    distinct = list(by_wording.values())
    if len(distinct) > LINES:
        distinct = distinct[: LINES // 2] + distinct[-LINES // 2 :]
    return [read(line) for line in distinct]


@dataclass(frozen=True)
class _Pitfall:
    """An entry, read for comparing with lines of output."""

    terms: set[str]
    title: Line
    sentences: list[set[str]]
    """The terms of each."""
    messages: list[Line]
    """The error messages that it quotes."""


def _read_pitfall(entry: Entry) -> _Pitfall:
    text = f"{entry.title}\n{entry.content[:ENTRY_LENGTH]}"
    sentences = [set(terms.of_text(sentence)) for sentence in _SENTENCE_END.split(text)]
    messages = []
    for groups in _QUOTATION.findall(text):
        quotation = "".join(groups)  # There is a group for each kind of quotation mark, and one is filled.
        if not _TROUBLE.search(quotation):
            continue
        message = read(quotation)
        if len(message.words) >= 2:
            messages.append(message)
    return _Pitfall(set(terms.of_text(text)), read(entry.title), sentences, messages)


def _says(line: Line, message: Line, share: float) -> bool:
    """Whether the line has all of the message's details, and this share of its words."""
    same_details = all(detail <= line.terms for detail in message.details)
    return same_details and len(message.words & line.terms) >= share * len(message.words)


def _clearly_matches(line: Line, pitfall: _Pitfall) -> bool:
    """By an error code, by the title, by a quoted message, or by one sentence."""
    shared_codes = terms.wholes(" ".join(_CODE.findall(line.text))) & pitfall.terms
    is_detail_named = [detail <= pitfall.terms for detail in line.details]
    if shared_codes - _COMMONPLACE or (shared_codes and any(is_detail_named)):
        return True
    share_of_title = MOSTLY if all(is_detail_named) else 1
    if len(pitfall.title.words) >= 2 and _says(line, pitfall.title, share_of_title):
        return True
    if any(_says(line, message, 1) for message in pitfall.messages):
        return True
    if not all(is_detail_named):
        return False
    needed = max(3, MOSTLY * len(line.words))
    return any(len(line.words & sentence) >= needed for sentence in pitfall.sentences)


def _strength(lines: list[Line], entry: Entry) -> tuple[int, str]:
    """How many words the entry shares with the line that it matches best, and that line. 0 if none is clear."""
    pitfall = _read_pitfall(entry)
    fits = [(len(line.words & pitfall.terms), line.text) for line in lines if _clearly_matches(line, pitfall)]
    return max(fits, default=(0, ""))


def matching(db: Database, output: str) -> tuple[Entry, str] | None:
    """The published pitfall that fits best, and why."""
    lines = error_lines(output)
    words = sorted({word for line in lines for word in line.words})
    if not words:
        return None
    seqs = index.best(db, index.PUBLISHED, words, CANDIDATES, required=index.facets("pitfall", []))
    entries = store.by_seq(db, seqs)
    fits = []
    for seq in seqs:
        entry = entries.get(seq)
        # It may have been archived or erased since the index was read.
        if entry is None or entry.status != "published":
            continue
        shared_words, line = _strength(lines, entry)
        if shared_words:
            fits.append((shared_words, line, entry))
    if not fits:
        return None
    _, best_line, best_entry = max(fits, key=lambda fit: fit[0])
    return best_entry, f"matches this line of the output: {excerpt(Secrets().mask(best_line))}"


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
    match = matching(host.db, error_text)
    if match is None:
        return None
    entry, why = match
    return _offer(host, entry, why, session_id, "a failed command", activity_id)


def _offer(
    host: Host, entry: Entry, why: str, session_id: str | None, purpose: str, activity_id: str | None = None
) -> Match:
    with host.db.transaction():
        actor = Actor("host", session_id)
        is_new_use = store.record(host.db, entry.id, "injected", actor, purpose[:200], activity_id)
        if is_new_use:
            store.count_use(host.db, entry.id)
    content = fitting(entry.content, 2000)
    if content != entry.content:
        content += "… (knowledge.get has the rest)"
    return Match(id=entry.id, title=entry.title, content=content, kind=entry.kind, why=why)
