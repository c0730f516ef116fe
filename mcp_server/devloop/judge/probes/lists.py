"""Questions about what a list holds: its filters, whose items it shows, and that they are as when read alone."""

import re
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from mcp_server.devloop.judge.openapi import Operation
from mcp_server.devloop.judge.probes.bodies import WORD
from mcp_server.devloop.judge.probes.data import (
    Place,
    Record,
    are_akin,
    by_name,
    differences,
    items_in,
    leaves,
    record_in,
    total_in,
    with_value,
)
from mcp_server.devloop.judge.probes.paging import is_for_paging
from mcp_server.devloop.judge.probes.prober import Call, CannotAsk, User
from mcp_server.devloop.judge.probes.schemas import Field, parameters, prose_of
from mcp_server.devloop.judge.probes.service import Kind, Resource, Service

SEARCH = re.compile(r"^q\b|query|search|contain|partial|prefix|substring|keyword", re.I)
COMPARISON = re.compile(
    r"(^|_)(not?|ne|except|exclude|without|m(in|ax)|[gl]te?|from|to|before|after|since|until)(_|$)"
)
"""Words that make a filter select other items than those with its value."""
PERSONAL = re.compile(r"\b(feed|my|mine|your|you|own|current user)\b")


@dataclass(frozen=True)
class Scene:
    """Users A and B have made two items each. User C has set each switch on user A and on the middle two."""

    kind: Kind
    resources: list[Resource]
    viewer: User
    fan: User
    is_shared: bool
    """Whether users can read one another's items."""

    @property
    def ids(self) -> list[Any]:
        return self.resources[0].parent_ids

    def listed(self, call: Call) -> list[Any]:
        return [self.kind.id_of(item) for item in items_in(call.json)]


def _scene(service: Service, kind: Kind) -> Scene:
    """The first and the third item share the last value of each list in their bodies."""
    first, second, fan = service.users.make("ABC")
    parent = service.make_parent(kind, first)
    resources = [service.make(kind, first, parent), service.make(kind, first, parent)]
    body = service.bodies.valid(kind.create)
    for place, value in leaves(resources[0].creation.body):
        if isinstance(value, list) and value:
            body = with_value(body, place, [*by_name(body)[place[-1]][:-1], value[-1]])
    resources.append(
        service.make_as_guest(kind, second, parent) if parent else service.make(kind, second, body=body)
    )
    resources.append(service.make_as_guest(kind, second, parent))
    service.switch_on_users(fan, first)
    for resource in resources[1:3]:
        service.switch_on(fan, resource)
    service.switch_on(second, resources[0])
    is_shared = bool(service.read(resources[0], fan).record)
    return Scene(kind, resources, fan if is_shared else first, fan, is_shared)


def contents(service: Service, kind: Kind) -> None:
    scene = _scene(service, kind)
    for operation in service.lists_of(kind):
        call = service.list_all(operation, scene.viewer, scene.ids)
        _expect_as_read_alone(service, scene, operation, call)
        if operation == kind.list:
            _filters(service, scene, operation, call)
            if scene.is_shared:  # A filter by user must not take the caller for that user.
                as_owner = replace(scene, viewer=scene.resources[-1].owner)
                _filters(
                    service, as_owner, operation, service.list_all(operation, as_owner.viewer, scene.ids)
                )
        else:
            for parameter in _filter_parameters(service, operation):
                what = f"the parameter `{parameter.name}` of {operation.name}"
                service.prober.cannot_ask(what, "it is not known which items this list should hold")
    for resource in scene.resources[1:3]:
        _expect_true_creator(service, scene, resource)


def _expect_as_read_alone(service: Service, scene: Scene, operation: Operation, call: Call) -> None:
    items = {repr(scene.kind.id_of(item)): item for item in items_in(call.json)}
    for resource in scene.resources:
        if repr(resource.id) in items and scene.kind.read:
            alone = service.read(resource, scene.viewer)
            item = items[repr(resource.id)]
            for name in differences(item, alone.record)[:1] or [""]:
                shown = {".".join(place): value for place, value in leaves(item)}.get(name)
                problem = f"The list shows `{name}` as {shown!r:.80}, unlike the item read alone."
                service.prober.expect(not name, "as-read-alone", operation, name, problem, call, alone.call)


def _expect_true_creator(service: Service, scene: Scene, resource: Resource) -> None:
    """A user shown within an item is as when read alone."""
    reader = service.profile_reader(resource.owner)
    operation = scene.kind.read or scene.kind.list
    if not reader or not operation:
        return
    ids = service.user_ids(reader, resource.owner)
    reading = service.read(resource, scene.viewer)
    for name, within in reading.record.items():
        if isinstance(within, dict) and ids[0] in within.values():
            alone = service.prober.call(reader, scene.viewer, ids)
            for field in differences(within, record_in(alone.json))[:1] or [""]:
                problem = f"`{name}.{field}` differs from that user read alone."
                subject = f"{name}.{field}"
                service.prober.expect(
                    not field, "as-read-alone", operation, subject, problem, reading.call, alone
                )


def _filter_parameters(service: Service, operation: Operation) -> list[Field]:
    return [one for one in parameters(service.document, operation, "query") if not is_for_paging(one)]


def _is_search(parameter: Field) -> bool:
    return bool(SEARCH.search(f"{parameter.name} {parameter.schema['description']}"))


def _compares(parameter: Field) -> bool:
    return bool(COMPARISON.search(re.sub(r"(?=[A-Z])|\W", "_", parameter.name).lower()))


def _name_of(user: User) -> Any:
    return next(
        (user.values[name] for name in ("username", "handle", "login", "name") if name in user.values), None
    )


def _match(service: Service, scene: Scene, parameter: Field) -> tuple[Any, list[Resource]]:
    """A value for a filter, and the items of the scene that it must select."""
    if _compares(parameter):
        raise CannotAsk("it excludes or compares, and only filters that match are probed")
    first = scene.resources[0]
    for switch in service.switches:
        is_by_user = parameter.type == "string" and _name_of(scene.fan)
        if switch.kind == scene.kind and are_akin(switch.name, parameter.name) and is_by_user:
            return _name_of(scene.fan), scene.resources[1:3]
    sent = by_name(first.creation.body)
    names = [name for name in sent if are_akin(name, parameter.name)]
    if not names and _is_search(parameter):
        names = [name for name in ("title", "name", "text") if name in sent]
    for name in names:
        value = _last(sent[name])
        return value, [one for one in scene.resources if _holds(by_name(one.creation.body)[name], value)]
    creator = record_in(first.creation.json).get(parameter.name)
    if isinstance(creator, dict):
        creator = next((value for value in creator.values() if value == _name_of(first.owner)), None)
    if creator and creator in first.owner.values.values():
        return creator, [one for one in scene.resources if one.owner is first.owner]
    raise CannotAsk("no field, user or switch is named like it")


def _holds(field_value: Any, value: Any) -> bool:
    return bool(field_value == value) or (isinstance(field_value, list) and value in field_value)


def _filters(service: Service, scene: Scene, operation: Operation, unfiltered: Call) -> None:
    visible = scene.resources
    is_whole = len(scene.listed(unfiltered)) >= (total_in(unfiltered.json) or 0)
    if is_whole and (operation.credentials or not scene.is_shared):
        visible = [one for one in visible if one.id in scene.listed(unfiltered)]
    working = []
    for parameter in _filter_parameters(service, operation):
        try:
            value, matching = _match(service, scene, parameter)
        except CannotAsk as why:
            service.prober.cannot_ask(f"the parameter `{parameter.name}` of {operation.name}", why)
            continue
        matching = [one for one in matching if one in visible]
        if not isinstance(value, str) or not WORD.search(value):
            _judge_common_value(service, scene, operation, parameter, value)
            continue
        trials = [(value, matching, ""), (service.bodies.word(), [], " No item has that value.")]
        if not _is_search(parameter):
            trials.append((value[:-1], [], f" That is only the start of `{value}`, which some items have."))
        if all(
            _selects(service, scene, operation, {parameter.name: text}, wanted, reason)
            for text, wanted, reason in trials
        ):
            working.append((parameter.name, value, matching))
    for (name, value, matching), (other_name, other_value, others) in combinations(working, 2):
        both = [one for one in matching if one in others]
        _selects(service, scene, operation, {name: value, other_name: other_value}, both)


def _judge_common_value(
    service: Service, scene: Scene, operation: Operation, parameter: Field, own: Any
) -> None:
    """With a value that others' items may have too, each item that is shown must have it."""
    values = parameter.schema.get("enum", [own])
    if parameter.type == "boolean":
        values = [True, False]
    for value in values[:4]:
        text = str(value).lower() if isinstance(value, bool) else value
        call = service.list_all(operation, scene.viewer, scene.ids, {parameter.name: text})
        shown = [item[parameter.name] for item in items_in(call.json) if parameter.name in item]
        problem = f"`{parameter.name}` lets items with another value through."
        is_filtered = all(_holds(one, value) for one in shown)
        service.prober.expect(is_filtered, "filter", operation, parameter.name, problem, call)


def _selects(
    service: Service,
    scene: Scene,
    operation: Operation,
    query: Record,
    wanted: list[Resource],
    reason: str = "",
) -> bool:
    expect = service.prober.expect
    subject = "+".join(query)
    call = service.list_all(operation, scene.viewer, scene.ids, query)
    if not wanted and 400 <= call.status < 500:
        return True
    wanted_ids = [one.id for one in wanted]
    asked = " and ".join(f"`{name}={value}`" for name, value in query.items())
    problem = f"{asked} should select exactly {wanted_ids or 'nothing'}.{reason}"
    is_exact = sorted(map(repr, scene.listed(call))) == sorted(map(repr, wanted_ids))
    if not expect(is_exact, "filter", operation, subject, problem, *[one.creation for one in wanted], call):
        return False
    problem = f"With `{subject}` the total is {total_in(call.json)}, but the items are {len(wanted)}."
    expect(total_in(call.json) in (None, len(wanted)), "total", operation, "total", problem, call)
    size = service.page_size(operation)
    if len(wanted) > 1:
        _expect_as_read_alone(service, scene, operation, call)
    if size and len(wanted) > 1:
        page = service.prober.call(operation, scene.viewer, scene.ids, query=query | {size.name: 1})
        problem = f"With `{subject}`, a page of one is not the first of the selected items."
        expect(
            scene.listed(page) == scene.listed(call)[:1], "paging", operation, size.name, problem, call, page
        )
    return True


def capitals(service: Service, kind: Kind) -> None:
    """A filter that finds an item by a text in small letters also finds one by a text with a capital, as shown."""
    if not kind.list:
        return
    for parameter in _filter_parameters(service, kind.list):
        for place, _ in leaves(service.bodies.valid(kind.create)):
            if are_akin(place[-1], parameter.name) and not _compares(parameter):
                _judge_capital(service, kind, parameter, place)


def _judge_capital(service: Service, kind: Kind, parameter: Field, place: Place) -> None:
    assert kind.list
    [owner] = service.users.make("A")
    for spell in (str.lower, str.capitalize):
        body = service.bodies.valid(kind.create)
        sent = by_name(body)[place[-1]]
        if not WORD.fullmatch(str(_last(sent))):
            return
        text = spell(_last(sent))
        body = with_value(body, place, [text] if isinstance(sent, list) else text)
        try:
            resource = service.make(kind, owner, body=body)
        except CannotAsk:
            return  # It may forbid capitals.
        shown = _last(by_name(record_in(resource.creation.json)).get(place[-1], text))
        call = service.list_all(kind.list, owner, resource.parent_ids, {parameter.name: shown})
        is_found = resource.id in map(kind.id_of, items_in(call.json))
        if text.islower() and not is_found:
            return  # `contents` reports this.
        problem = f"`{parameter.name}` does not find a value that has a capital letter."
        service.prober.expect(
            is_found, "capital", kind.list, parameter.name, problem, resource.creation, call
        )


def _last(value: Any) -> Any:
    return value[-1] if isinstance(value, list) and value else value


def personal_lists(service: Service, kind: Kind) -> None:
    """A list that the document calls the caller's own shows no stranger's items."""
    for operation in service.lists_of(kind):
        if operation.credentials and not kind.parent and PERSONAL.search(prose_of(operation)):
            _personal_list(service, kind, operation)


def _personal_list(service: Service, kind: Kind, operation: Operation) -> None:
    users = service.users.make_distinct("ABC")
    author, reader, third = users
    resources = [service.make(kind, user) for user in users]
    switches = [
        switch for switch in service.switches if not switch.kind and switch.name in prose_of(operation)
    ]

    def shows(viewer: User, wanted: list[Resource], *earlier: Call) -> bool:
        call = service.list_all(operation, viewer, [])
        listed = [kind.id_of(item) for item in items_in(call.json)]
        unwanted = [one for one in resources if one not in wanted and (switches or one.owner is not viewer)]
        wrong = [one for one in wanted if one.id not in listed] + [
            one for one in unwanted if one.id in listed
        ]
        problem = ""
        if wrong:
            verb = "lacks" if wrong[0] in wanted else "shows"
            problem = f"The list of {viewer.label} {verb} an item of {wrong[0].owner.label}."
        calls = [*[one.creation for one in wrong[:1]], *earlier, call]
        return service.prober.expect(not wrong, "personal", operation, "", problem, *calls)

    if not shows(reader, []):
        return
    for switch in switches:
        ids = service.user_ids(switch.on, author)
        on = service.prober.call(switch.on, reader, ids)
        if not (shows(reader, resources[:1], on) and shows(author, [], on) and shows(third, [], on)):
            return
        also = service.prober.call(switch.on, reader, service.user_ids(switch.on, third))
        if shows(reader, [resources[0], resources[2]], on, also):
            shows(reader, resources[2:], on, also, service.prober.call(switch.off, reader, ids))
