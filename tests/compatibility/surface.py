"""The public surface as data, and what counts as breaking it. The console's routes and reads are private."""

import json
import re
from typing import get_args

import typer.main

import mcp_server
from mcp_server.base.errors import Code
from mcp_server.catalog import toolsets
from mcp_server.cli.app import build
from mcp_server.host.declaration import input_schema, output_schema
from mcp_server.protocol.resources import RESOURCES
from tests.support.clients import moorage

UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")


def commands(command, path):
    yield path
    yield from (f"{path} {flag}" for parameter in command.params for flag in parameter.opts if flag[0] == "-")
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from commands(inner, f"{path} {name}")


def resource_names(template):
    """A resource and each of its parameters apart, so that gaining a parameter is no break."""
    path, _, query = template.partition("{?")
    yield path
    yield from (f"{path}?{name}" for name in query.rstrip("}").split(",") if name)


def without_prose(schema):
    if not isinstance(schema, dict):
        return [without_prose(each) for each in schema] if isinstance(schema, list) else schema
    return {k: without_prose(v) for k, v in schema.items() if not (k == "description" and isinstance(v, str))}


def present():
    serve_flags = set(re.findall(r"--[a-z-]+", moorage("serve", "--help").stdout))
    operations = [each for each in toolsets.everything() if not each.name.startswith("overview.")]
    names = [
        *commands(typer.main.get_command(build()), "moorage"),
        *(f"moorage serve {flag}" for flag in serve_flags),
        *(name for resource in RESOURCES for name in resource_names(resource.template)),
        *(f"python {name}" for name in mcp_server.__all__),
        *(f"error {code}" for code in get_args(Code)),
        *(f"tool {each.name} in {each.toolset}" for each in operations if each.listed),
        *(f"risk {each.name} {each.risk}" for each in operations),
    ]
    schemas = {
        each.name: without_prose({"input": input_schema(each), "output": output_schema(each)})
        for each in operations
    }
    return {**dict.fromkeys(sorted(names)), **schemas}


def breaks(old, new):
    for name, schemas in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif schemas:
            yield from schema_breaks(schemas["input"], new[name]["input"], name, is_input=True)
            yield from schema_breaks(
                schemas["output"], new[name]["output"], f"{name}'s result", is_input=False
            )


def schema_breaks(old, new, where, *, is_input):
    """An input may only accept more. A result may only gain fields and values."""
    if not is_input and "anyOf" in new and "properties" in old:
        yield f"{where} may now have another shape"
        new = new["anyOf"][0]  # The first is still held to what was released.
    for key in ("type", "anyOf", "const", *(("default", "pattern") if is_input else ())):
        if old.get(key) != new.get(key):
            yield f"{where}: its {key} changed"
    if (
        "enum" in new
        and not ("enum" in old and set(old["enum"]) <= set(new["enum"]))
        and (is_input or "enum" in old)
    ):
        yield f"{where}: a value is gone"
    before, after = set(old.get("required", ())), set(new.get("required", ()))
    if changed := after - before if is_input else before - after:
        yield f"{where}: {sorted(changed)} became {'required' if is_input else 'optional'}"
    for key, sign in [*((key, 1) for key in UPPER_BOUNDS), *((key, -1) for key in LOWER_BOUNDS)]:
        if is_input and key in new and (key not in old or sign * new[key] < sign * old[key]):
            yield f"{where}: its {key} is tighter"
    for name, inner in old.get("properties", {}).items():
        if name not in new.get("properties", {}):
            yield f"{where}.{name} is gone"
        else:
            yield from schema_breaks(inner, new["properties"][name], f"{where}.{name}", is_input=is_input)
    if "items" in old:
        yield from schema_breaks(old["items"], new.get("items", {}), f"{where}[]", is_input=is_input)


def freeze(path):
    lines = (
        f"{json.dumps(name)}:{json.dumps(value, separators=(',', ':'))}" for name, value in present().items()
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
