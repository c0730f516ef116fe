"""The console's search of knowledge, one shelf at a time: the inbox, the published or the archived."""

from collections.abc import Iterator
from typing import Annotated, Literal

from mcp_server.catalog.console_reads import read
from mcp_server.host.call import Call
from mcp_server.host.wire import Key, Model, PageArguments, at_most, excerpt, last_key, page_after
from mcp_server.knowledge import search, store
from mcp_server.knowledge.models import DRAFTS, Entry, Kind


class KnowledgeArguments(PageArguments):
    shelf: Literal["inbox", "published", "archived"]
    query: Annotated[str, at_most(1000)] = ""
    kind: Kind | None = None


class Entries(Model):
    entries: list[Entry]
    next_cursor: str | None = None


@read("overview.knowledge")
def find_knowledge(call: Call, args: KnowledgeArguments) -> Entries:
    """What an agent's search would find, and then every other entry of the shelf that holds all of the words."""

    def brief(entry: Entry) -> Entry:
        return entry.model_copy(update={"content": excerpt(entry.content, 300)})

    entries, cursor = page_after(_knowledge_after_cursor(call, args), args, brief)
    return Entries(entries=entries, next_cursor=cursor)


def _knowledge_after_cursor(call: Call, args: KnowledgeArguments) -> Iterator[tuple[Key, Entry]]:
    """A key holds the ids that the first page's search found, how many of them have been given, and the shelf's
    own key. A second search could rank an entry above the cursor that no page has given."""
    last = last_key(args.cursor, str, int, str, int)
    if last is None:
        last = (" ".join(_best_ids(call, args)), 0, "", 0)
    joined_ids = str(last[0])
    given_count = int(last[1])
    best_ids = joined_ids.split()
    for count, entry_id in enumerate(best_ids, 1):
        if count <= given_count:
            continue
        entry = store.find(call.db, entry_id)
        if entry and entry.status == "published":
            yield (joined_ids, count, "", 0), entry
    statuses = DRAFTS if args.shelf == "inbox" else (args.shelf,)
    # The key ends in 0 until a page has reached the shelf.
    shelf_key = last[2:] if last[3] else None
    words = args.query.casefold().split()
    for key, entry in store.keyed_listing(call.db, statuses=statuses, kind=args.kind, after=shelf_key):
        if entry.id not in best_ids and _holds_words(entry, words):
            yield (joined_ids, len(best_ids), *key), entry


def _best_ids(call: Call, args: KnowledgeArguments) -> list[str]:
    if args.shelf != "published" or not args.query:
        return []
    return [entry.id for entry, _ in search.search(call.host, args.query, kind=args.kind, limit=20).hits]


def _holds_words(entry: Entry, words: list[str]) -> bool:
    text = " ".join([entry.title, entry.content, *entry.tags]).casefold()
    return all(word in text for word in words)
