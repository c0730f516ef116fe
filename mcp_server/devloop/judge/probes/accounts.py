"""Questions about accounts: logging in, the current user, and names that are taken."""

import re

from mcp_server.devloop.judge.openapi import Operation
from mcp_server.devloop.judge.probes.bodies import is_free_text
from mcp_server.devloop.judge.probes.data import (
    PASSWORD,
    Record,
    by_name,
    differences,
    leaves,
    record_in,
    with_value,
)
from mcp_server.devloop.judge.probes.prober import NOBODY, Call, CannotAsk, User
from mcp_server.devloop.judge.probes.schemas import Field, body_fields, operation_at, shape_of
from mcp_server.devloop.judge.probes.service import Reading, Service
from mcp_server.devloop.judge.probes.writes import judge_update, new_values

OWN_PATH = re.compile(r".*/(user|me|self|account|profile|whoami|current)")
IDENTITY = re.compile(r"e?mail(_?address)?|user_?name|login|handle", re.I)
"""Names of fields that no two users share."""


def own_operation(service: Service, *methods: str) -> Operation | None:
    """The operation that reads or updates the current user, such as GET /me."""
    for operation in service.document.operations:
        shape = shape_of(operation.path)
        if operation.method == "GET" and "{" not in shape and OWN_PATH.fullmatch(shape):
            return operation_at(service.document, shape, *methods)
    return None


def _read_own(service: Service, user: User) -> Reading:
    reader = own_operation(service, "GET")
    if not reader:
        raise CannotAsk("no GET is known to show the current user")
    call = service.prober.call(reader, user)
    return Reading(record_in(call.json) if call.succeeded else {}, call)


def _is_of(user: User, reading: Reading) -> bool:
    shown = by_name(reading.record)
    names = [name for name in shown if IDENTITY.fullmatch(name) and name in user.values]
    return bool(shown) and all(shown[name] == user.values[name] for name in names)


def logging_in(service: Service) -> None:
    expect = service.prober.expect
    user, other = service.users.make_distinct("AB")
    right = service.users.log_in(user.values)
    login = service.users.login
    assert login
    if not expect(right.succeeded, "login", login, "", "A new user cannot log in.", right):
        return
    for name in filter(PASSWORD.search, by_name(right.body)):
        password = user.values[name]
        wrong_ones = {
            "Another user's": other.values[name],
            "An empty": "",
            "A shortened": password[:-1],
            "A lengthened": password + "x",
            "A differently capitalised": password.swapcase(),
        }
        for how, wrong in wrong_ones.items():
            call = service.users.log_in(user.values | {name: wrong})
            expect(not call.succeeded, "wrong-password", login, name, f"{how} password logs in.", call)
    unknown = service.users.log_in({})
    expect(not unknown.succeeded, "wrong-password", login, "", "An unknown user logs in.", unknown)
    service.users.take_token(user, right)
    if not own_operation(service, "GET"):
        service.prober.cannot_ask("whose a token is", "no GET is known to show the current user")
        return
    for one in (user, other):
        own = _read_own(service, one)
        problem = f"The token of {one.label} does not show that user as the current one."
        expect(
            _is_of(one, own),
            "current-user",
            own_operation(service, "GET") or login,
            "",
            problem,
            right,
            own.call,
        )


def taken_names(service: Service) -> None:
    first, second = service.users.make_distinct("AB")
    sign_up = service.users.sign_up
    assert sign_up
    update = own_operation(service, "PATCH", "PUT")
    for place, _ in leaves(service.users.sign_up_body()):
        name = place[-1]
        if not IDENTITY.fullmatch(name):
            continue
        problem = f"A second user gets the `{name}` of user A."
        body = with_value(service.users.sign_up_body(), place, first.values[name])
        call = service.prober.call(sign_up, NOBODY, body=body, oddity=f"a taken `{name}`")
        service.prober.expect(not call.succeeded, "taken", sign_up, name, problem, call)
        if update and not call.succeeded:
            _update_to_taken(service, update, name, first, second)


def _is_own_text(field: Field) -> bool:
    """Whether it is a text that a user may choose freely, such as a motto."""
    is_special = IDENTITY.fullmatch(field.name) or PASSWORD.search(field.name)
    return is_free_text(field) and not is_special


def _update_to_taken(service: Service, update: Operation, name: str, first: User, second: User) -> None:
    for field in body_fields(service.document, update):
        if field.name == name:
            same = _update_own(service, update, second, field, second.values[name])
            problem = f"A user's own, unchanged `{name}` is refused."
            service.prober.expect(same.succeeded, "unchanged", update, name, problem, same)
            body = service.update_body(update, second.values, field, first.values[name])
            taken = service.prober.call(update, second, body=body, oddity=f"a taken `{name}`")
            service.users.take_token(second, taken)
            problem = f"An update gives user B the `{name}` of user A."
            is_refused = not taken.succeeded or by_name(taken.json).get(name) not in (
                None,
                first.values[name],
            )
            service.prober.expect(is_refused, "taken", update, name, problem, taken)
            if not taken.succeeded:
                _expect_refused_whole(service, update, second, body)


def _expect_refused_whole(service: Service, update: Operation, user: User, body: Record) -> None:
    """The valid fields of a body that is refused are not stored either."""
    for field in filter(_is_own_text, body_fields(service.document, update)):
        body = with_value(body, field.place, service.bodies.value(update, field))
    before = _read_own(service, user)
    change = service.prober.call(update, user, body=body)
    after = _read_own(service, user)
    is_kept = change.succeeded or not differences(before.record, after.record)
    problem = "A refused update has an effect."
    service.prober.expect(is_kept, "refused", update, "", problem, before.call, change, after.call)


def _update_own(service: Service, update: Operation, user: User, field: Field, value: object) -> Call:
    call = service.prober.call(update, user, body=service.update_body(update, user.values, field, value))
    if call.succeeded:
        user.values[field.name] = value
        service.users.take_token(user, call)
    return call


def own_updates(service: Service) -> None:
    update = own_operation(service, "PATCH", "PUT")
    if not update:
        return
    user, other = service.users.make_distinct("AB")
    assert service.users.sign_up
    others_before = _read_own(service, other)
    before = _read_own(service, user)
    fields = [field for field in body_fields(service.document, update) if not PASSWORD.search(field.name)]
    # Each field first gets a value, so that an update which clears it can be seen. Empty values come last.
    planned = [
        (field, new_values(service, update, service.users.sign_up, field, before.record)) for field in fields
    ]
    turns = [(field, values[0]) for field, values in planned if values]
    turns += [(field, service.bodies.value(update, field)) for field, _ in turns[:1]]
    turns += [(field, value) for field, values in planned for value in values[1:]]
    for field, value in turns:
        change = _update_own(service, update, user, field, value)
        if (
            change.succeeded
            and service.users.login
            and not _still_logs_in(service, update, user, field, change)
        ):
            return
        after = _read_own(service, user)
        if not judge_update(service, update, field, before, change, after, ""):
            return
        before = after
        if change.succeeded and value:
            _expect_same_profile(service, user, other, change, after)
    others_after = _read_own(service, other)
    is_kept = not differences(others_before.record, others_after.record)
    problem = "Updates by user A change user B."
    service.prober.expect(is_kept, "others-kept", update, "", problem, others_before.call, others_after.call)


def _still_logs_in(service: Service, update: Operation, user: User, field: Field, change: Call) -> bool:
    """The user goes on with the new token, since a change of name may rightly end the old one."""
    if field.name in by_name(change.json) and by_name(change.json)[field.name] != user.values[field.name]:
        return True  # It was not stored, which the caller reports.
    login = service.users.log_in(user.values)
    service.users.take_token(user, login)
    problem = f"After an update of `{field.name}` the user cannot log in."
    return service.prober.expect(login.succeeded, "updated", update, field.name, problem, change, login)


def _expect_same_profile(service: Service, user: User, viewer: User, change: Call, own: Reading) -> None:
    reader = service.profile_reader(user)
    if reader:
        call = service.prober.call(reader, viewer, service.user_ids(reader, user))
        is_same = call.succeeded and not differences(own.record, record_in(call.json))
        problem = "After an update, others do not see the user as the user does."
        service.prober.expect(
            is_same or call.status == 403, "profile", reader, "", problem, change, own.call, call
        )


def renaming(service: Service) -> None:
    """A user's items and followers outlast a change of name or address. The old one logs in no more."""
    update = own_operation(service, "PATCH", "PUT")
    if not update:
        return
    expect = service.prober.expect
    user, fan = service.users.make_distinct("AB")
    resources = [service.make(kind, user) for kind in service.kinds]
    service.switch_on_users(fan, user)
    for resource in resources:
        service.switch_on(user, resource)
    for field in body_fields(service.document, update):
        if not IDENTITY.fullmatch(field.name) or field.name not in user.values:
            continue
        old_values = dict(user.values)
        views = [(resource, viewer) for resource in resources for viewer in (user, fan)]
        readings = [service.read(*view) for view in views]
        change = _update_own(service, update, user, field, service.bodies.value(update, field))
        if not change.succeeded or by_name(change.json).get(field.name) == old_values[field.name]:
            return  # `own_updates` reports this.
        if service.users.login and field.name in by_name(service.users.login_body(old_values)):
            old = service.users.log_in(old_values)
            expect(
                not old.succeeded,
                "renamed",
                update,
                field.name,
                f"The old `{field.name}` logs in.",
                change,
                old,
            )
        if service.users.login:
            service.users.take_token(user, service.users.log_in(user.values))
        for view, before in zip(views, readings, strict=True):
            wanted = before.record
            for place, value in leaves(before.record):
                if value == old_values[field.name]:
                    wanted = with_value(wanted, place, user.values[field.name])
            after = service.read(*view)
            is_kept = bool(after.record) == bool(wanted) and not differences(wanted, after.record)
            problem = f"What belongs to a user does not follow a change of `{field.name}`."
            expect(is_kept, "renamed", update, field.name, problem, before.call, change, after.call)


def password_change(service: Service) -> None:
    update = own_operation(service, "PATCH", "PUT")
    fields = body_fields(service.document, update) if update else []
    passwords = [field for field in fields if PASSWORD.search(field.name)]
    [user] = service.users.make_distinct("A")
    if not update or len(passwords) != 1 or passwords[0].name not in user.values:
        raise CannotAsk("no update of the current user has just one field for the password")
    [field] = passwords
    old_values = dict(user.values)
    password = service.bodies.value(update, field)
    service.prober.watch_for(password)
    change = _update_own(service, update, user, field, password)
    if not change.succeeded:
        raise CannotAsk(f"it was refused ({service.prober.describe(change)})")
    new = service.users.log_in(user.values)
    old = service.users.log_in(old_values)
    expect = service.prober.expect
    if expect(
        new.succeeded, "new-password", update, field.name, "The new password does not log in.", change, new
    ):
        problem = "The old password still logs in."
        expect(not old.succeeded, "wrong-password", update, field.name, problem, change, old)
