"""The service as the probes see it: its kinds of resource and its switches, and how to make and read a resource."""

import re
from dataclasses import dataclass
from typing import Any

from mcp_server.devloop.judge.openapi import Operation
from mcp_server.devloop.judge.probes.bodies import Bodies
from mcp_server.devloop.judge.probes.data import (
    PASSWORD,
    Record,
    by_name,
    items_in,
    record_in,
    total_in,
    with_value,
)
from mcp_server.devloop.judge.probes.exchanges import Exchange
from mcp_server.devloop.judge.probes.prober import Call, CannotAsk, Prober, User
from mcp_server.devloop.judge.probes.schemas import (
    PATH_PARAMETER,
    Field,
    answer_fields,
    body_fields,
    operation_at,
    parameters,
    shape_of,
)
from mcp_server.devloop.judge.probes.users import Users

PAGE_SIZE = re.compile(r"limit|size|per_?page|page_?size|take|max_?results", re.I)
LARGE_PAGE = 100


@dataclass(frozen=True)
class Kind:
    """A kind of resource: what a POST to a collection makes."""

    create: Operation
    list: Operation | None
    read: Operation | None
    update: Operation | None
    delete: Operation | None
    parent: "Kind | None"
    id_name: str
    """The name of the path's parameter that picks one."""

    @property
    def item_shape(self) -> str:
        return shape_of(self.create.path) + "/{}"

    def id_field(self, record: Record) -> str | None:
        last_word = re.split(r"_|(?=[A-Z][a-z])", self.id_name)[-1].lower()
        return next(
            (name for name in (self.id_name, last_word, "id", "_id", "slug", "uuid") if name in record), None
        )

    def id_of(self, record: Any) -> Any:
        return record.get(self.id_field(record)) if isinstance(record, dict) else None


@dataclass
class Resource:
    kind: Kind
    owner: User
    parent: "Resource | None"
    creation: Call
    id: Any

    @property
    def parent_ids(self) -> list[Any]:
        return self.parent.ids if self.parent else []

    @property
    def ids(self) -> list[Any]:
        return [*self.parent_ids, self.id]


@dataclass(frozen=True)
class Switch:
    """A POST or PUT with a DELETE on one path, such as /notes/{id}/star."""

    on: Operation
    off: Operation
    kind: Kind | None
    """What it is set on. None if that is a user."""

    @property
    def name(self) -> str:
        return shape_of(self.on.path).rpartition("/")[2]


@dataclass(frozen=True)
class Reading:
    record: Record
    """Empty if the resource was not found."""
    call: Call


class Service:
    def __init__(self, prober: Prober, examples: list[Exchange]) -> None:
        self.prober = prober
        self.document = prober.document
        self.bodies = Bodies(self.document, examples)
        self.users = Users(prober, self.bodies, examples)
        self.kinds: list[Kind] = []
        self.switches: list[Switch] = []
        for operation in sorted(self.document.operations, key=lambda operation: operation.path.count("/")):
            if operation.method in ("POST", "PUT") and operation not in (
                self.users.sign_up,
                self.users.login,
            ):
                self._classify(operation)

    def _classify(self, operation: Operation) -> None:
        shape = shape_of(operation.path)
        if shape.endswith("{}"):
            return
        above = shape.rpartition("/")[0]
        parent = next((kind for kind in self.kinds if kind.item_shape == above), None)
        off = operation_at(self.document, shape, "DELETE")
        if not body_fields(self.document, operation):
            if off and above.endswith("{}"):
                self.switches.append(Switch(operation, off, parent))
            return
        listing = operation_at(self.document, shape, "GET")
        read = operation_at(self.document, shape + "/{}", "GET")
        update = operation_at(self.document, shape + "/{}", "PATCH", "PUT")
        delete = operation_at(self.document, shape + "/{}", "DELETE")
        if operation.method == "POST" and (listing or read) and (parent or "{" not in shape):
            item = read or update or delete
            id_name = PATH_PARAMETER.findall(item.path)[-1] if item else "id"
            self.kinds.append(Kind(operation, listing, read, update, delete, parent, id_name))

    def is_list(self, operation: Operation, of: str) -> bool:
        """Whether it is a GET that answers with a list of `object`s or of `string`s, at most with figures beside it."""
        fields = answer_fields(self.document, operation)
        if operation.method != "GET" or operation.path.endswith("}"):
            return False
        item_types = [
            field.schema["items"].get("type", "object") for field in fields if "items" in field.schema
        ]
        return item_types == [of]

    def lists_of(self, kind: Kind) -> list[Operation]:
        """Its collection, and other lists just below that, such as /notes/recent."""
        collection = shape_of(kind.create.path)
        lists = [kind.list] if kind.list else []
        for operation in self.document.operations:
            if shape_of(operation.path).rpartition("/")[0] == collection and self.is_list(
                operation, "object"
            ):
                lists.append(operation)
        return lists

    def make(
        self, kind: Kind, owner: User, parent: Resource | None = None, body: Record | None = None
    ) -> Resource:
        """A parent that is needed and not given is made as well."""
        parent = parent or self.make_parent(kind, owner)
        ids = parent.ids if parent else []
        call = self.prober.call(kind.create, owner, ids, body or self.bodies.valid(kind.create))
        if not call.succeeded:
            raise CannotAsk(f"{kind.create.name} was refused ({self.prober.describe(call)})")
        new_id = kind.id_of(record_in(call.json))
        if new_id is None:
            raise CannotAsk(f"the answer of {kind.create.name} has no `{kind.id_name}`")
        return Resource(kind, owner, parent, call, new_id)

    def make_parent(self, kind: Kind, owner: User) -> Resource | None:
        return self.make(kind.parent, owner) if kind.parent else None

    def make_as_guest(self, kind: Kind, guest: User, parent: Resource | None) -> Resource:
        """Under another user's parent. If that is refused, the parent's owner makes it."""
        try:
            return self.make(kind, guest, parent)
        except CannotAsk:
            if not parent:
                raise
            return self.make(kind, parent.owner, parent)

    def page_size(self, operation: Operation) -> Field | None:
        return next(
            (one for one in parameters(self.document, operation, "query") if PAGE_SIZE.fullmatch(one.name)),
            None,
        )

    def largest_page(self, operation: Operation) -> int:
        size = self.page_size(operation)
        return int(min(LARGE_PAGE, size.schema.get("maximum", LARGE_PAGE))) if size else LARGE_PAGE

    def list_all(
        self, operation: Operation, viewer: User, ids: list[Any], query: Record | None = None
    ) -> Call:
        """One page, as large as the document allows."""
        query = dict(query or {})
        size = self.page_size(operation)
        if size:
            query[size.name] = self.largest_page(operation)
        return self.prober.call(operation, viewer, ids, query=query)

    def read(self, resource: Resource, viewer: User | None = None) -> Reading:
        """Alone if that can be done, or else from its list. By default its owner reads."""
        if not resource.kind.read:
            return self.read_in_list(resource, viewer)
        call = self.prober.call(resource.kind.read, viewer or resource.owner, resource.ids)
        return Reading(record_in(call.json) if call.succeeded else {}, call)

    def read_in_list(self, resource: Resource, viewer: User | None = None) -> Reading:
        kind = resource.kind
        assert kind.list
        call = self.list_all(kind.list, viewer or resource.owner, resource.parent_ids)
        items = items_in(call.json)
        record: Record = next((item for item in items if kind.id_of(item) == resource.id), {})
        has_more = 0 < len(items) < (total_in(call.json) or 0)  # A service may cap its pages unannounced.
        if not record and (len(items) >= self.largest_page(kind.list) or has_more):
            raise CannotAsk(f"{kind.list.name} has more items than one page holds")
        return Reading(record, call)

    def update_body(self, operation: Operation, current: Record, field: Field, value: Any) -> Record:
        """A body that changes one field. If any is required, the body replaces all, so the others are repeated."""
        fields = body_fields(self.document, operation)
        body: Record = {}
        if any(other.is_required for other in fields):
            known = by_name(self.bodies.valid(operation)) | by_name(current)
            for other in fields:
                if known.get(other.name) is not None:
                    body = with_value(body, other.place, known[other.name])
        return with_value(body, field.place, value)

    def update(self, resource: Resource, user: User, body: Any, oddity: str = "") -> Call:
        """The resource's id follows the answer, since a slug may change with a title."""
        assert resource.kind.update
        call = self.prober.call(resource.kind.update, user, resource.ids, body, oddity=oddity)
        if call.succeeded:
            resource.id = resource.kind.id_of(record_in(call.json)) or resource.id
        return call

    def user_ids(self, operation: Operation, user: User) -> list[Any]:
        """What names a user in a path such as /people/{name}."""
        names = PATH_PARAMETER.findall(operation.path)
        if len(names) == 1 and not PASSWORD.search(names[0]):
            if names[0] in user.values:
                return [user.values[names[0]]]
            if re.fullmatch(r"(user_?)?id", names[0], re.I) and "id" in user.values:
                return [user.values["id"]]
        raise CannotAsk(f"no value is known for the path of {operation.name}")

    def profile_reader(self, user: User) -> Operation | None:
        """The GET that shows any user by name."""
        readers = [kind.read for kind in self.kinds]
        for operation in self.document.operations:
            names = PATH_PARAMETER.findall(operation.path)
            is_by_name = len(names) == 1 and operation.path.endswith("}") and names[0] in user.values
            if operation.method == "GET" and is_by_name and operation not in readers:
                return operation
        return None

    def switch_on_users(self, viewer: User, user: User) -> list[Call]:
        """The viewer sets each switch that is set on users, such as following."""
        switches = [switch for switch in self.switches if not switch.kind and self.users.are_distinct]
        return [self.prober.call(switch.on, viewer, self.user_ids(switch.on, user)) for switch in switches]

    def switch_on(self, viewer: User, resource: Resource) -> list[Call]:
        switches = [switch for switch in self.switches if switch.kind == resource.kind]
        return [self.prober.call(switch.on, viewer, resource.ids) for switch in switches]
