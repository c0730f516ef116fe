"""Questions about switches, such as starring or following: each user has one flag, and the count is their sum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_server.devloop.judge.probes.data import are_akin, differences, record_in
from mcp_server.devloop.judge.probes.prober import NOBODY, Call, CannotAsk, User
from mcp_server.devloop.judge.probes.schemas import operation_at, shape_of
from mcp_server.devloop.judge.probes.service import Reading, Service, Switch


@dataclass(frozen=True)
class Target:
    """What a switch is set on."""

    ids: list[Any]
    read: Callable[[User], Reading]


def _resource_target(service: Service, switch: Switch, owner: User) -> Target:
    assert switch.kind
    resource = service.make(switch.kind, owner)
    return Target(resource.ids, lambda viewer: service.read(resource, viewer))


def _user_target(service: Service, switch: Switch, user: User) -> Target:
    reader = operation_at(service.document, shape_of(switch.on.path).rpartition("/")[0], "GET")
    if not reader:
        raise CannotAsk("no GET shows what it is set on")
    ids = service.user_ids(switch.on, user)

    def read(viewer: User) -> Reading:
        call = service.prober.call(reader, viewer, ids)
        return Reading(record_in(call.json) if call.succeeded else {}, call)

    return Target(ids, read)


class Ledger:
    """Who has set the switch on one target, and so what each user must see there."""

    def __init__(self, service: Service, switch: Switch, target: Target, viewer: User) -> None:
        self._service = service
        self._switch = switch
        self._target = target
        self._start = target.read(viewer).record
        self._holders: set[str] = set()
        self._last_operation = switch.on
        """What is blamed for a wrong flag or count."""
        self.calls: list[Call] = []
        akin = [name for name in self._start if are_akin(name, switch.name)]
        self._flags = [name for name in akin if isinstance(self._start[name], bool)][:1]
        # `followingCount` counts the other direction.
        self._counts = [name for name in akin if type(self._start[name]) is int and "ing" not in name]
        if not self._flags and not self._counts:
            raise CannotAsk(f"another user sees no flag or count named like `{switch.name}`")

    def turn(self, user: User, is_on: bool) -> bool:
        """Sets or clears it, and judges the answer. A repetition may be refused."""
        operation = self._switch.on if is_on else self._switch.off
        is_repetition = (user.label in self._holders) == is_on
        oddity = f"a repeated `{self._switch.name}`" if is_repetition else ""
        call = self._service.prober.call(operation, user, self._target.ids, oddity=oddity)
        self.calls.append(call)
        self._last_operation = operation
        if not call.succeeded:
            problem = f"`{self._switch.name}` is refused."
            return self._service.prober.expect(
                is_repetition, "switch", operation, self._switch.name, problem, call
            )
        if is_on:
            self._holders.add(user.label)
        else:
            self._holders.discard(user.label)
        return self._judge(user, Reading(record_in(call.json), call), self.calls[:-1])

    def shows_rightly_to(self, viewer: User, other_calls: list[Call]) -> bool:
        return self._judge(viewer, self._target.read(viewer), other_calls or self.calls)

    def _judge(self, viewer: User, reading: Reading, earlier: list[Call]) -> bool:
        expected: dict[str, Any] = dict.fromkeys(self._flags, viewer.label in self._holders)
        expected |= {name: self._start[name] + len(self._holders) for name in self._counts}
        problems = [
            f"For {viewer.label}, `{name}` is {reading.record[name]} and should be {expected[name]}."
            for name in differences(expected, reading.record)
        ]
        calls = [*earlier[-4:], reading.call]
        return self._service.prober.expect(
            not problems, "switch", self._last_operation, self._switch.name, " ".join(problems[:1]), *calls
        )


def switching(service: Service, switch: Switch) -> None:
    owner, first, second = service.users.make_distinct("ABC")
    if switch.kind:
        targets = [_resource_target(service, switch, owner) for _ in range(2)]
    else:
        targets = [_user_target(service, switch, user) for user in (owner, *service.users.make("D"))]
    main, bystander = [Ledger(service, switch, target, first) for target in targets]
    if not bystander.turn(first, True):
        return
    turns = [(first, True), (first, True), (second, True), (first, False), (first, False), (second, False)]
    turns += [(first, True), (second, True), (second, False), (first, False)]  # The later one leaves first.
    for user, is_on in turns:
        if not main.turn(user, is_on):
            return
        if not all(main.shows_rightly_to(viewer, []) for viewer in (first, second)):
            return
    if not all(
        bystander.shows_rightly_to(viewer, bystander.calls + main.calls[3:]) for viewer in (first, NOBODY)
    ):
        return
    if not switch.kind and main.turn(first, True):
        reverse = _user_target(service, switch, first).read(owner)
        is_one_way = not any(
            value is True and are_akin(name, switch.name) for name, value in reverse.record.items()
        )
        problem = f"`{switch.name}` also holds in the other direction."
        service.prober.expect(
            is_one_way, "switch", switch.on, switch.name, problem, main.calls[-1], reverse.call
        )
