"""Questions about whose a resource is: a stranger cannot change it, and it belongs to one parent."""

from collections.abc import Iterator

from mcp_server.devloop.judge.openapi import Operation
from mcp_server.devloop.judge.probes.data import Record, differences, record_in
from mcp_server.devloop.judge.probes.service import Kind, Resource, Service


def _changes(service: Service, kind: Kind) -> Iterator[tuple[Operation, Record | None]]:
    if kind.update:
        yield kind.update, service.bodies.valid(kind.update)
    if kind.delete:
        yield kind.delete, None


def strangers(service: Service, kind: Kind) -> None:
    """User C has one of its own there, and user A owns the parent. Neither may change what user B made."""
    host, owner, stranger = service.users.make_distinct("ABC")
    parent = service.make_parent(kind, host)
    service.make_as_guest(kind, stranger, parent)
    for operation, body in _changes(service, kind):
        for intruder in [stranger, host] if parent else [stranger]:
            resource = service.make_as_guest(kind, owner, parent)
            if resource.owner is intruder:
                continue
            before = service.read(resource)
            attempt = service.prober.call(operation, intruder, resource.ids, body)
            after = service.read(resource)
            is_kept = bool(after.record) == bool(before.record) and not differences(
                before.record, after.record
            )
            problem = f"The token of {intruder.label} changes or deletes what {resource.owner.label} created."
            if is_kept:
                problem = f"An attempt by {intruder.label} on what another created is answered as a success."
            calls = (resource.creation, attempt, after.call)
            subject = ""
            if intruder is host:  # Some services let it moderate.
                subject = "parent-owner"
                problem += " User A owns the parent."
            service.prober.expect(
                is_kept and not attempt.succeeded, "stranger", operation, subject, problem, *calls
            )


def fans(service: Service, kind: Kind) -> None:
    """To set each switch on an item and on its owner, such as a star, gives no right to change it."""
    if not any(switch.kind in (kind, None) for switch in service.switches):
        return
    owner, stranger, fan = service.users.make_distinct("ABC")
    service.switch_on_users(fan, owner)
    for operation, body in _changes(service, kind):
        resource = service.make(kind, owner)
        if service.prober.call(operation, stranger, resource.ids, body).succeeded:
            continue  # `strangers` reports this.
        calls = [resource.creation, *service.switch_on(fan, resource)]
        attempt = service.prober.call(operation, fan, resource.ids, body)
        problem = "After setting each switch on user A and on the item, user C may change or delete it."
        service.prober.expect(not attempt.succeeded, "fan", operation, "", problem, *calls, attempt)


def other_parents(service: Service, kind: Kind) -> None:
    if not kind.parent:
        return
    expect = service.prober.expect
    [owner] = service.users.make("A")
    child = service.make(kind, owner)
    misplaced = Resource(kind, owner, service.make_parent(kind, owner), child.creation, child.id)
    problem = "A child is reached under another parent."
    if kind.list:
        listed = service.read_in_list(misplaced)
        expect(not listed.record, "other-parent", kind.list, "parent", problem, child.creation, listed.call)
    if kind.read:
        call = service.prober.call(kind.read, owner, misplaced.ids)
        is_reached = call.succeeded and record_in(call.json)
        expect(not is_reached, "other-parent", kind.read, "parent", problem, child.creation, call)
    for operation, body in _changes(service, kind):
        call = service.prober.call(operation, owner, misplaced.ids, body)
        expect(not call.succeeded, "other-parent", operation, "parent", problem, child.creation, call)
