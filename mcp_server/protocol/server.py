"""The MCP server, for clients of both protocol eras."""

import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.caching import CacheableMethod, CacheHint

from mcp_server import __version__
from mcp_server.base.errors import MoorageError
from mcp_server.catalog import checkpoint_timer
from mcp_server.catalog import toolsets as catalog
from mcp_server.protocol import resources
from mcp_server.protocol.door import Door
from mcp_server.protocol.front import instructions, tool_definitions
from mcp_server.protocol.subscriptions import Subscriptions
from mcp_server.protocol.tools import call_tool

Context = ServerRequestContext[TaskGroup]

_DEVLOOP_PROMPT = types.Prompt(
    name="devloop",
    description="Take a requirement to tested, integrated code with DevLoop, or carry on with a loop.",
    arguments=[
        types.PromptArgument(name="requirement", description="What to build."),
        types.PromptArgument(name="loopId", description="A loop to carry on with."),
    ],
)


Paged = types.PaginatedRequestParams | None
_UNCHANGING: tuple[CacheableMethod, ...] = ("tools/list", "prompts/list", "resources/templates/list")


def _refuse_cursor(params: Paged) -> None:
    if params and params.cursor:
        raise MCPError(
            types.INVALID_PARAMS, "That cursor is not one that this server gave: its lists have one page."
        )


def create_server(
    root: Path | str = ".",
    *,
    session: str | None = None,
    toolsets: str | Iterable[str] = catalog.DEFAULT,
    allow: Literal["low", "medium", "high"] = "medium",
    tool_names: Literal["underscores", "dots"] = "underscores",
    home: Path | str | None = None,
    before_first_call: Callable[[], None] | None = None,
    hook_name: str | None = None,
    has_hooks: bool = False,
) -> Server[TaskGroup]:
    """A server for one connection, acting for the session with the key `session` in the project at `root`.

    `hook_name` is the id by which the client's hooks know this server, if that is not `session`.
    `has_hooks` says that those hooks run `moorage hook` before the client's own commands.
    """
    door = Door(
        Path(os.path.abspath(os.path.expanduser(root))),
        session,
        allow,
        catalog.choose(toolsets),
        Path(home).resolve() if home else None,
        before_first_call,
        hook_name,
    )
    subscriptions = Subscriptions(door)
    prompts = [_DEVLOOP_PROMPT] if "devloop" in door.toolsets else []

    @asynccontextmanager
    async def lifespan(_: Server[TaskGroup]) -> AsyncIterator[TaskGroup]:
        timer_stopped = checkpoint_timer.start(door.root, door.home)
        try:
            async with anyio.create_task_group() as watches:
                yield watches
                watches.cancel_scope.cancel()
        finally:
            timer_stopped.set()
            door.close()

    def greeted(ctx: Context) -> Door:
        if door.client_name is None and ctx.session.client_params:
            door.client_name = ctx.session.client_params.client_info.name[:100]
        return door

    async def list_tools(_: Context, params: Paged) -> types.ListToolsResult:
        _refuse_cursor(params)
        named = tool_definitions(door.toolsets, tool_names)
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in named])

    async def on_call(ctx: Context, params: types.CallToolRequestParams) -> Any:
        return await call_tool(greeted(ctx), ctx, params)

    async def list_resources(ctx: Context, params: Paged) -> types.ListResourcesResult:
        _refuse_cursor(params)
        return types.ListResourcesResult(resources=await resources.listed(greeted(ctx)))

    async def complete(ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        values = await resources.complete(greeted(ctx), params)
        return types.CompleteResult(
            completion=types.Completion(values=values[:100], has_more=len(values) > 100)
        )

    async def list_templates(_: Context, params: Paged) -> types.ListResourceTemplatesResult:
        _refuse_cursor(params)
        return types.ListResourceTemplatesResult(resource_templates=resources.templates(door.toolsets))

    async def read_resource(
        ctx: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        return types.ReadResourceResult(
            contents=[*await resources.read(greeted(ctx), params.uri, ctx.protocol_version)]
        )

    async def list_prompts(_: Context, params: Paged) -> types.ListPromptsResult:
        _refuse_cursor(params)
        return types.ListPromptsResult(prompts=prompts)

    async def get_prompt(ctx: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if params.name not in [prompt.name for prompt in prompts]:
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {params.name[:80]!r}.")
        try:
            text = (await greeted(ctx).call("devloop.prompt", params.arguments))["text"]
        except MoorageError as error:
            raise resources.protocol_error(error) from None
        return types.GetPromptResult(
            messages=[types.PromptMessage(role="user", content=types.TextContent(text=text))]
        )

    return Server(
        "moorage",
        version=__version__,
        instructions=instructions(has_hooks=has_hooks),
        lifespan=lifespan,
        on_list_tools=list_tools,
        on_call_tool=on_call,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=subscriptions.subscribe,
        on_unsubscribe_resource=subscriptions.unsubscribe,
        on_subscriptions_listen=subscriptions.listen,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_completion=complete,
        cache_hints=dict.fromkeys(_UNCHANGING, CacheHint(ttl_ms=24 * 3600 * 1000)),
    )
