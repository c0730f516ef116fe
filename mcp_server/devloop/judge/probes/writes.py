"""Questions about writing: what is written is read back, and what is deleted is gone."""

import re
import time
from typing import Any

from mcp_server.devloop.judge.openapi import Operation
from mcp_server.devloop.judge.probes.bodies import REFERENCE, is_free_text
from mcp_server.devloop.judge.probes.data import (
    CHANGE_TIME,
    Record,
    are_akin,
    are_same,
    by_name,
    differences,
    items_in,
    leaves,
    record_in,
    with_value,
)
from mcp_server.devloop.judge.probes.prober import Call, CannotAsk
from mcp_server.devloop.judge.probes.schemas import Field, body_fields, shape_of
from mcp_server.devloop.judge.probes.service import Kind, Reading, Resource, Service

USUAL_CAPS = (5, 10, 15, 20, 25, 30, 50, 100)
"""A list of values of such a length may show only the most used ones."""


def creation(service: Service, kind: Kind) -> None:
    expect = service.prober.expect
    host, guest = service.users.make("AB")
    parent = service.make_parent(kind, host)
    service.make(kind, host, parent)
    resource = service.make_as_guest(kind, guest, parent)
    made = resource.creation
    reading = service.read(resource)
    problem = "What was created cannot be read."
    if not expect(reading.record, "created", kind.create, "", problem, made, reading.call):
        return
    stored = by_name(reading.record) | reading.record
    wrong = [
        name for name, value in by_name(made.body).items() if not are_same(value, stored.get(name, value))
    ]
    wrong += differences(record_in(made.json), reading.record)
    problem = f"`{_first(wrong)}` is not read back as it was created."
    expect(not wrong, "created", kind.create, _first(wrong), problem, made, reading.call)
    if service.users.are_distinct and resource.owner is guest:
        own = [value for value in guest.values.values() if isinstance(value, str)]
        others = [value for value in host.values.values() if isinstance(value, str) and value not in own]
        shown = by_name(reading.record).values()
        is_misattributed = any(value in others for value in shown) and not any(
            value in own for value in shown if value
        )
        problem = "What user B created names user A, and not user B."
        expect(not is_misattributed, "creator", kind.create, "", problem, made, reading.call)
    if kind.list and kind.read:
        listed = service.read_in_list(resource)
        expect(listed.record, "listed", kind.list, "", "What was created is not listed.", made, listed.call)


def _first(names: list[str]) -> str:
    return names[0] if names else ""


def twins(service: Service, kind: Kind) -> None:
    """Creations with the same text stay apart, unless the later one is refused."""
    [owner] = service.users.make("A")
    made = [service.make(kind, owner)]
    for _ in range(2):
        try:
            made.append(service.make(kind, owner, made[0].parent, made[0].creation.body))
        except CannotAsk:
            break
    are_apart = len({repr(resource.id) for resource in made}) == len(made)
    problem = "Creations with the same text get the same id."
    calls = [resource.creation for resource in made]
    if not service.prober.expect(are_apart, "twins", kind.create, "", problem, *calls) or not kind.update:
        return
    first = made[0]
    other = service.make(kind, owner, first.parent)
    sent = by_name(first.creation.body)
    body: Record = {}
    for field in body_fields(service.document, kind.update):
        if field.name in sent:
            body = with_value(body, field.place, sent[field.name])
    change = service.update(other, owner, body)
    problem = "An update to the text of another gives it the other's id."
    service.prober.expect(other.id != first.id, "twins", kind.update, "", problem, first.creation, change)


def value_lists(service: Service, kind: Kind) -> None:
    """A list of all values, such as /labels, has each value of a field that is akin to it, once."""
    [owner] = service.users.make("A")
    body = service.bodies.valid(kind.create)
    for operation in service.document.operations:
        if "{" in operation.path or not service.is_list(operation, "string"):
            continue
        for place, values in leaves(body):
            if not isinstance(values, list) or not are_akin(
                place[-1], shape_of(operation.path).rpartition("/")[2]
            ):
                continue
            made = service.make(kind, owner, body=body).creation
            service.make(kind, owner, body=with_value(service.bodies.valid(kind.create), place, values[:1]))
            call = service.list_all(operation, owner, [])
            listed = items_in(call.json)
            is_once = len(set(map(repr, listed))) == len(listed)
            service.prober.expect(is_once, "values", operation, "twice", "A value is listed twice.", call)
            is_complete = all(value in listed for value in values)
            if not is_complete and len(listed) in USUAL_CAPS:
                raise CannotAsk(f"{operation.name} may show only its first {len(listed)} values")
            problem = f"A value of `{place[-1]}` is not listed."
            service.prober.expect(is_complete, "values", operation, place[-1], problem, made, call)


def _neighbours(field: Field, current: Any) -> list[Any]:
    """The numbers next to the current one that the document allows."""
    is_formed = field.schema.keys() & {"enum", "const", "multipleOf"}
    if type(current) not in (int, float) or is_formed or REFERENCE.search(field.name):
        return []
    lowest = field.schema.get("minimum", 1)
    highest = field.schema.get("maximum", current + 1)
    return [number for number in (current + 1, current - 1) if lowest <= number <= highest]


def new_values(
    service: Service, operation: Operation, creator: Operation, field: Field, now: Record
) -> list[Any]:
    """What to write into a field, in turn: a new value, and then an empty one if a creation may leave it out."""
    current = by_name(now).get(field.name)
    if field.type == "boolean":
        return [not current, bool(current)]
    choices = [*field.schema.get("enum", []), service.bodies.value(operation, field)]
    choices += _neighbours(field, current)
    values = [value for value in choices if value is not None and value != current][:1]
    if not values:
        service.prober.cannot_ask(
            f"updating `{field.name}` with {operation.name}", "no other valid value is known"
        )
    required = [other.name for other in body_fields(service.document, creator) if other.is_required]
    if field.name not in required and is_free_text(field):
        values.append("")
    if field.name not in required and field.type == "array":
        values.append([])
    return values


def judge_update(
    service: Service,
    operation: Operation,
    field: Field,
    before: Reading,
    change: Call,
    after: Reading,
    id_field: str,
) -> bool:
    """The field has its new value, and the others have their old ones. Only an id or a slug may follow it."""
    expect = service.prober.expect
    calls = (before.call, change, after.call)
    if not change.succeeded:
        if by_name(change.body)[field.name]:
            why = f"it was refused ({service.prober.describe(change)})"
            service.prober.cannot_ask(f"updating `{field.name}` with {operation.name}", why)
        is_kept = not differences(before.record, after.record)
        return expect(is_kept, "updated", operation, field.name, "A refused update has an effect.", *calls)
    value = by_name(change.body)[field.name]
    stored = by_name(after.record) | after.record
    is_stored = after.record and are_same(stored.get(field.name, value), value)
    if not expect(
        is_stored, "updated", operation, field.name, f"The new `{field.name}` is not read back.", *calls
    ):
        return False
    changed = [
        name
        for name in differences(before.record, after.record)
        if name not in (id_field, "slug") and not are_akin(name.rpartition(".")[2], field.name)
    ]
    problem = f"An update of `{field.name}` alone also changes `{_first(changed)}`."
    if not expect(not changed, "kept", operation, _first(changed), problem, *calls):
        return False
    stale = differences(record_in(change.json), after.record)
    problem = f"The update's answer has another `{_first(stale)}` than is then read."
    return expect(not stale, "updated", operation, _first(stale), problem, change, after.call)


def updates(service: Service, kind: Kind) -> None:
    if not kind.update:
        return
    owner, fan = service.users.make("AB")
    resource = service.make(kind, owner)
    sibling = service.make(kind, owner, resource.parent)
    children = [service.make(child, owner, resource) for child in service.kinds if child.parent == kind]
    service.switch_on(fan, resource)
    service.switch_on(owner, resource)
    first = service.read(resource)
    before = first
    time.sleep(0.02)  # So that a clock which counts milliseconds has moved.
    changes = []
    for field in body_fields(service.document, kind.update):
        for value in new_values(service, kind.update, kind.create, field, before.record):
            change = service.update(
                resource, owner, service.update_body(kind.update, before.record, field, value)
            )
            after = service.read(resource)
            judge_update(
                service, kind.update, field, before, change, after, kind.id_field(before.record) or ""
            )
            if not after.record:
                return
            before = after
            if change.succeeded:
                changes.append(change)
    if changes:
        _judge_change_time(service, kind.update, first, changes[0], before)
        for other in [sibling, *children]:
            _expect_untouched(service, kind.update, other, changes[0])


def joint_update(service: Service, kind: Kind) -> None:
    """Texts that are stored when each is updated alone are also stored when all are updated at once."""
    if not kind.update:
        return
    texts = [field for field in body_fields(service.document, kind.update) if is_free_text(field)]
    [owner] = service.users.make("A")
    resource = service.make(kind, owner)
    body: Record = {}
    names = []
    for field in texts:
        value = service.bodies.value(kind.update, field)
        current = service.read(resource).record
        alone = service.update_body(kind.update, current, field, value)
        service.update(resource, owner, alone)
        if value and by_name(service.read(resource).record).get(field.name) == value:
            names.append(field.name)
            body = with_value(body or alone, field.place, service.bodies.value(kind.update, field))
    if len(names) < 2:
        return
    change = service.update(resource, owner, body)
    after = service.read(resource)
    stored = by_name(after.record)
    lost = [name for name in names if change.succeeded and stored.get(name) != by_name(body)[name]]
    problem = f"In an update of several fields, the new `{_first(lost)}` is not read back."
    service.prober.expect(not lost, "jointly", kind.update, _first(lost), problem, change, after.call)


def _judge_change_time(
    service: Service, operation: Operation, first: Reading, change: Call, last: Reading
) -> None:
    for name, value in first.record.items():
        has_fraction = isinstance(value, str) and re.search(r":\d\d\.\d*[1-9]", value)
        if CHANGE_TIME.search(name) and has_fraction:
            has_moved = last.record.get(name) != value
            problem = f"An update leaves `{name}` as it was."
            service.prober.expect(
                has_moved, "change-time", operation, name, problem, first.call, change, last.call
            )


def _expect_untouched(service: Service, operation: Operation, other: Resource, change: Call) -> None:
    reading = service.read(other)
    is_kept = reading.record and not differences(record_in(other.creation.body), reading.record)
    problem = f"{operation.name} changes or removes another item."
    service.prober.expect(
        is_kept, "others-kept", operation, "", problem, other.creation, change, reading.call
    )


def deletion(service: Service, kind: Kind) -> None:
    if not kind.delete:
        return
    expect = service.prober.expect
    host, guest = service.users.make("AB")
    parent = service.make_parent(kind, host)
    sibling = service.make_as_guest(kind, guest, parent)
    resource = service.make_as_guest(kind, guest, parent)
    children = [
        service.make(child, resource.owner, resource) for child in service.kinds if child.parent == kind
    ]
    service.switch_on(host, resource)
    call = service.prober.call(kind.delete, resource.owner, resource.ids)
    if call.status in (400, 409, 422):
        raise CannotAsk(f"{kind.delete.name} was refused ({service.prober.describe(call)})")
    problem = "A user cannot delete what that user created."
    if not expect(call.succeeded, "deleted", kind.delete, "", problem, resource.creation, call):
        return
    readings = [service.read(resource)]
    if kind.list and kind.read:
        readings.append(service.read_in_list(resource))
    for reading in readings:
        if not expect(
            not reading.record,
            "deleted",
            kind.delete,
            "",
            "What was deleted is still there.",
            call,
            reading.call,
        ):
            return
    _expect_untouched(service, kind.delete, sibling, call)
    if parent:
        _expect_untouched(service, kind.delete, parent, call)
    successor = _expect_clean_successor(service, kind.delete, resource, children, call)
    gap = service.prober.call(kind.delete, sibling.owner, sibling.ids)
    latest = service.make(kind, resource.owner, parent)
    problem = "After a deletion, a new item gets the id of one that still exists."
    expect(
        latest.id != successor.id, "twins", kind.create, "", problem, successor.creation, gap, latest.creation
    )


def _expect_clean_successor(
    service: Service, delete: Operation, resource: Resource, children: list[Resource], call: Call
) -> Resource:
    """What is created again with the same text, and so perhaps the same id, inherits nothing."""
    successor = service.make(resource.kind, resource.owner, resource.parent, resource.creation.body)
    old = record_in(resource.creation.json)
    new = service.read(successor)
    counts = [name for name in differences(old, new.record) if "count" in name.lower()]
    problem = "What belonged to a deleted item turns up on a new one."
    service.prober.expect(not counts, "inherited", delete, "", problem, call, successor.creation, new.call)
    for child in children:
        child.parent = successor
        reading = service.read(child)
        service.prober.expect(
            not reading.record, "inherited", delete, "", problem, call, successor.creation, reading.call
        )
    return successor
