"""Subscriptions, in both eras.

Other servers, commands and keepers change things too, and there is no daemon to tell us. So a
subscribed resource is read again at intervals, and a notification goes out when it differs.
"""

import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

from mcp_server.protocol import resources
from mcp_server.protocol.door import Door

INTERVAL_SECONDS = 0.25
MAX_SUBSCRIPTIONS = 256
_TIME_OF_LOOKING = re.compile(r'"observedAt":"[^"]*"')


async def _fingerprint(door: Door, uri: str) -> int:
    try:
        contents = await resources.read(door, uri)
    except MCPError as error:
        return hash(str(error))
    return hash(tuple(_TIME_OF_LOOKING.sub("", item.text) for item in contents))


async def _watch(
    door: Door, uri: str, notify: Callable[[], Awaitable[None]], *, task_status: TaskStatus[anyio.CancelScope]
) -> None:
    with anyio.CancelScope() as scope:
        last_fingerprint = await _fingerprint(door, uri)
        task_status.started(scope)
        cost = 0.0
        while True:
            await anyio.sleep(max(INTERVAL_SECONDS, cost * 10))  # A costly read is repeated less often.
            began = time.monotonic()
            fingerprint = await _fingerprint(door, uri)
            cost = time.monotonic() - began
            if fingerprint != last_fingerprint:
                last_fingerprint = fingerprint
                await notify()


def _too_many() -> MCPError:
    return MCPError(types.INVALID_PARAMS, f"LIMIT_EXCEEDED: at most {MAX_SUBSCRIPTIONS} subscriptions.")


class Subscriptions:
    def __init__(self, door: Door) -> None:
        self._door = door
        self._watches: dict[str, anyio.CancelScope] = {}

    async def subscribe(
        self, ctx: ServerRequestContext[TaskGroup], params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        await resources.read(self._door, params.uri, ctx.protocol_version)
        if len(self._watches) >= MAX_SUBSCRIPTIONS:
            raise _too_many()
        notify = partial(ctx.session.send_resource_updated, params.uri)
        watch = await ctx.lifespan_context.start(_watch, self._door, params.uri, notify)
        self._end(params.uri)
        self._watches[params.uri] = watch
        return types.EmptyResult()

    async def unsubscribe(
        self, _: ServerRequestContext[Any], params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        self._end(params.uri)
        return types.EmptyResult()

    async def listen(
        self, ctx: ServerRequestContext[Any], params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        uris = set(params.notifications.resource_subscriptions or ())
        if len(uris) > MAX_SUBSCRIPTIONS:
            raise _too_many()
        for uri in list(uris):  # The acknowledgement lists only what is honoured.
            try:
                await resources.read(self._door, uri)
            except MCPError:
                uris.remove(uri)
        params.notifications = types.SubscriptionFilter(resource_subscriptions=sorted(uris) or None)
        bus = InMemorySubscriptionBus()
        async with anyio.create_task_group() as watches:
            for uri in uris:
                await watches.start(_watch, self._door, uri, partial(bus.publish, ResourceUpdated(uri=uri)))
            result = await ListenHandler(bus)(ctx, params)
            watches.cancel_scope.cancel()
        return result

    def _end(self, uri: str) -> None:
        watch = self._watches.pop(uri, None)
        if watch:
            watch.cancel()
