"""Questions about a list's pages, its total and its order."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mcp_server.devloop.judge.openapi import Operation
from mcp_server.devloop.judge.probes.data import Record, by_name, items_in, total_in
from mcp_server.devloop.judge.probes.prober import Call, CannotAsk, User
from mcp_server.devloop.judge.probes.schemas import Field, parameters, prose_of
from mcp_server.devloop.judge.probes.service import PAGE_SIZE, Kind, Resource, Service

OFFSET = re.compile(r"offset|skip", re.I)
PAGE_NUMBER = re.compile(r"page(_?(number|no|index))?", re.I)
CURSOR = re.compile(r"cursor|after|starting_after|(next_?|page_?)token", re.I)
NEWEST_FIRST = re.compile(r"most recent|(newest|latest) first")
MIN_ITEMS = 7
MAX_ITEMS = 55
SMALL_PAGE = 2


def is_for_paging(parameter: Field) -> bool:
    return any(pattern.fullmatch(parameter.name) for pattern in (PAGE_SIZE, OFFSET, PAGE_NUMBER, CURSOR))


@dataclass(frozen=True)
class Listing:
    """One list, as one user sees it."""

    service: Service
    kind: Kind
    operation: Operation
    viewer: User
    ids: list[Any]

    def get(self, query: Record, oddity: str = "") -> Call:
        return self.service.prober.call(self.operation, self.viewer, self.ids, query=query, oddity=oddity)

    def listed(self, call: Call) -> list[Any]:
        return [self.kind.id_of(item) for item in items_in(call.json)]

    def parameter(self, pattern: re.Pattern[str]) -> Field | None:
        declared = parameters(self.service.document, self.operation, "query")
        return next((one for one in declared if pattern.fullmatch(one.name)), None)

    def expect(self, holds: bool, question: str, subject: str, problem: str, *calls: Call) -> bool:
        return self.service.prober.expect(holds, question, self.operation, subject, problem, *calls)


def pages(service: Service, kind: Kind) -> None:
    """Two users make, in turn, more items than a page holds by default. A third follows both, if that can be done."""
    operations = service.lists_of(kind)
    sizes = [service.page_size(operation) for operation in operations]
    defaults = [size.schema.get("default") or 0 for size in sizes if size]
    item_count = max([MIN_ITEMS, *[default + 2 for default in defaults if default + 2 <= MAX_ITEMS]])
    first, second, follower = service.users.make("ABC")
    parent = service.make_parent(kind, first)
    made = [service.make(kind, first, parent)]
    if not service.read(made[0], second).record:
        second = first  # Items are private.
    for number in range(1, item_count):
        made.append(service.make(kind, second if number % 2 and not parent else first, parent))
    if kind.update:  # An order by the time of the last change would now differ.
        service.update(made[1], made[1].owner, service.bodies.valid(kind.update))
    service.switch_on_users(follower, first)
    service.switch_on_users(follower, second)
    if kind.list and not parameters(service.document, kind.list, "query"):
        _expect_all_listed(Listing(service, kind, kind.list, first, made[0].parent_ids), made)
    for operation in operations:
        views = [
            Listing(service, kind, operation, viewer, made[0].parent_ids) for viewer in (follower, first)
        ]
        _judge_fullest(views, made)


def _judge_fullest(views: list[Listing], made: list[Resource]) -> None:
    """Of one list as several users see it, the view with the most items is judged."""
    service = views[0].service
    wholes = [(view, service.list_all(view.operation, view.viewer, view.ids)) for view in views]
    listing, whole = max(wholes, key=lambda pair: len(items_in(pair[1].json)))
    if len(listing.listed(whole)) <= SMALL_PAGE:
        service.prober.cannot_ask(
            f"the pages of {listing.operation.name}", "too few of the probes' items are in it"
        )
        return
    _judge_order(listing, whole, made)
    _judge_pages(listing, whole)


def _expect_all_listed(listing: Listing, made: list[Resource]) -> None:
    whole = listing.get({})
    missing = [one for one in made if one.owner is listing.viewer and one.id not in listing.listed(whole)]
    calls = [*[one.creation for one in missing[:1]], whole]
    listing.expect(not missing, "listed", "", "A list that has no pages lacks an item.", *calls)


def _judge_order(listing: Listing, whole: Call, made: list[Resource]) -> None:
    prose = prose_of(listing.operation)
    if not NEWEST_FIRST.search(prose) or re.search(r"recently (updated|modified|changed|edited|used)", prose):
        return
    times = [_creation_time(item) for item in items_in(whole.json)]
    if all(times):
        is_in_order = times == sorted(times, reverse=True)
    else:
        listed = listing.listed(whole)
        wanted = [one.id for one in reversed(made) if one.id in listed]
        is_in_order = [one for one in listed if one in wanted] == wanted
    problem = "The document says that the most recent come first, and they do not."
    listing.expect(is_in_order, "order", "recent", problem, made[-1].creation, whole)


def _creation_time(item: Any) -> float:
    """0 if it shows none."""
    for name, value in item.items():
        if re.fullmatch(r"created(_?(at|on))?", name, re.I) and isinstance(value, str):
            try:
                return datetime.fromisoformat(value).timestamp()
            except ValueError:
                return 0
    return 0


def _judge_pages(listing: Listing, whole: Call) -> None:
    everything = listing.listed(whole)
    is_once = len(set(map(repr, everything))) == len(everything)
    if not listing.expect(is_once, "paging", "twice", "An item is listed twice.", whole):
        return
    size = listing.parameter(PAGE_SIZE)
    if not size:
        if any(listing.parameter(pattern) for pattern in (OFFSET, PAGE_NUMBER, CURSOR)):
            raise CannotAsk(f"{listing.operation.name} has no parameter for the size of a page")
        _judge_total(listing, whole, len(everything))
        return
    if not _walk(listing, whole, size):
        return
    default = size.schema.get("default")
    if isinstance(default, int):
        unpaged = listing.get({})
        problem = f"Without `{size.name}`, the list is not the first {default} items."
        listing.expect(
            listing.listed(unpaged) == everything[:default], "paging", "default", problem, whole, unpaged
        )
        is_capped = len(everything) == default < listing.service.largest_page(listing.operation)
        has_more = (total_in(whole.json) or 0) > default
        problem = f"A `{size.name}` above the default has no effect."
        listing.expect(not (is_capped and has_more), "paging", size.name, problem, whole)
    offset = listing.parameter(OFFSET)
    if offset:
        _judge_offsets(listing, whole, size, offset)
    for parameter in filter(None, (size, offset, listing.parameter(PAGE_NUMBER))):
        _judge_negative(listing, parameter)


def _judge_negative(listing: Listing, parameter: Field) -> None:
    """A negative number that the document forbids may be refused, ignored or raised to the minimum."""
    minimum = parameter.schema.get("minimum", -1)
    if minimum < 0:
        return
    negative = listing.get({parameter.name: -1}, f"an odd `{parameter.name}`")
    if negative.succeeded and listing.listed(negative):
        allowed = [listing.listed(listing.get(query)) for query in ({}, {parameter.name: minimum})]
        problem = f"A negative `{parameter.name}` is neither refused, ignored nor raised to {minimum}."
        listing.expect(listing.listed(negative) in allowed, "negative", parameter.name, problem, negative)


def _judge_total(listing: Listing, call: Call, wanted: int | None) -> None:
    total = total_in(call.json)
    problem = f"The total is {total}, but the whole list has {wanted}."
    if total is not None:
        listing.expect(total == wanted, "total", "total", problem, call)


def _walk(listing: Listing, whole: Call, size: Field) -> bool:
    """The first three small pages are the start of the whole list."""
    everything = listing.listed(whole)
    step = max(SMALL_PAGE, int(size.schema.get("minimum", 0)))
    query: Record | None = {size.name: step}
    subject = size.name
    for number in range(3):
        if query is None:
            break
        page = listing.get(query)
        wanted = everything[number * step : (number + 1) * step]
        problem = f"Page {number + 1} should be {wanted}, as in the whole list."
        if not listing.expect(listing.listed(page) == wanted, "paging", subject, problem, whole, page):
            return False
        _judge_total(listing, page, total_in(whole.json))
        position = _position_after(listing, page, number + 1, step)
        subject = "".join(position)
        query = {size.name: step} | position if position else None
    return True


def _position_after(listing: Listing, page: Call, pages_read: int, step: int) -> Record:
    """The parameter that asks for the next page. Empty if there is none."""
    offset = listing.parameter(OFFSET)
    if offset:
        return {offset.name: pages_read * step}
    number = listing.parameter(PAGE_NUMBER)
    if number:
        first_page: Any = number.schema.get("default", number.schema.get("minimum", 1))
        return {number.name: first_page + pages_read}
    cursor = listing.parameter(CURSOR)
    if not cursor:
        return {}
    for name, value in by_name(page.json).items():
        is_next = re.search(r"next|^(end_?)?cursor$", name, re.I)
        if is_next and type(value) in (str, int) and "?" not in str(value):
            return {cursor.name: value}
    listing.service.prober.cannot_ask(
        f"`{cursor.name}` of {listing.operation.name}", "no answer holds a cursor"
    )
    return {}


def _judge_offsets(listing: Listing, whole: Call, size: Field, offset: Field) -> None:
    everything = listing.listed(whole)
    for query in ({offset.name: 1}, {offset.name: 1, size.name: 3}, {offset.name: 0, size.name: 3}):
        page = listing.get(query)
        start = query[offset.name]
        is_right = listing.listed(page)[:3] == everything[start : start + 3]
        problem = f"The page should start with {everything[start : start + 3]}, as in the whole list."
        if not listing.expect(
            is_right or page.status in (400, 422), "paging", offset.name, problem, whole, page
        ):
            return
    total = total_in(whole.json)
    if total is not None:
        end = listing.get({offset.name: max(total - 1, 0), size.name: 3})
        problem = f"The total is {total}, so exactly one item should follow the first {total - 1}."
        if listing.expect(len(listing.listed(end)) == 1, "total", "total", problem, whole, end):
            beyond = listing.get({offset.name: total + 1, size.name: 3})
            problem = "A page beyond the end has items."
            listing.expect(
                not beyond.succeeded or not listing.listed(beyond), "paging", offset.name, problem, beyond
            )
