import pytest

from mcp_server.knowledge import recall

PITFALLS = {
    "port": (
        "Dev server port is taken",
        "EADDRINUSE means that an old vite is still running. Stop it with moorage.",
    ),
    "yaml": ("ModuleNotFoundError: No module named 'yaml'", "The package is called PyYAML."),
    "pg": ("psycopg2 does not compile", "It stops with `pg_config executable not found`. Install libpq-dev."),
    "redis": ("Redis connection refused in tests", "Start it first with docker compose up redis."),
    "db": ("Start Postgres first", "Otherwise: Error: connect ECONNREFUSED 127.0.0.1:5432"),
    "heap": (
        "Raise Node's memory for the bundle",
        "FATAL ERROR: Reached heap limit, JavaScript heap out of memory",
    ),
    "pnpm": ("Enable corepack", "A fresh machine says bash: pnpm: command not found. Run corepack enable."),
    "env": ("Copy the example settings", "ENOENT for '.env.local' means that you skipped `npm run setup`."),
    "zh": ("数据库连接超时", "先启动隧道。"),
    "vague": ("Build failed", "When the build or a test fails with an error, run `npm run build` again."),
}
NOISE = "".join(f"[{n}/200] Compiling redis vite postgres module_{n}.ts in {n}ms\n" for n in range(200))
EPILOGUE = "npm ERR! code ELIFECYCLE\nnpm ERR! command failed\nmake: *** [Makefile:12: build] Error 1\n"


def test_which_output_matches_which_pitfall(host, publish):
    names = {publish(*texts): name for name, texts in PITFALLS.items()}
    publish("Segmentation fault in imagemagick", kind="diagnosis")
    expected = {
        "Error: listen EADDRINUSE: address already in use :::5173": "port",
        "\x1b[31mE   ModuleNotFoundError\x1b[0m: No module named 'yaml'": "yaml",
        "      Error: pg_config executable not found.": "pg",
        "redis.exceptions.ConnectionError: Error 111 connecting to localhost:6379. Connection refused.": "redis",
        "Error: connect ECONNREFUSED 127.0.0.1:5432": "db",
        "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory": "heap",
        "/bin/bash: line 1: pnpm: command not found": "pnpm",
        "Error: ENOENT: no such file or directory, open '/home/me/shop/.env.local'": "env",
        "错误：数据库连接超时，请重试": "zh",
        "ModuleNotFoundError: No module named 'requests'": None,
        "Error: connect ECONNREFUSED 127.0.0.1:9200": None,
        "/bin/bash: line 1: cargo: command not found": None,
        "Error: ENOENT: no such file or directory, open '/home/me/shop/package.json'": None,
        "error: command `npm run build` failed": None,
        "FAILED tests/test_redis.py::test_keys - AssertionError: assert 1 == 2": None,
        "tests/test_cache.py::test_redis_connection_refused PASSED": None,
        "warning: EADDRINUSE, trying another port": None,
        "Segmentation fault in imagemagick": None,
        "": None,
    }
    for before, after in (("", ""), (NOISE, NOISE + EPILOGUE)):
        found = {line: recall.matching(host.db, f"{before}{line}\n{after}") for line in expected}
        assert {line: match and names[match[0].id] for line, match in found.items()} == expected


def test_a_failed_activity_carries_its_pitfall_and_counts_one_use(client, me, propose, publish):
    entry_id = publish(*PITFALLS["yaml"])
    propose(*PITFALLS["port"])
    printing = """seq 50; echo "ModuleNotFoundError: No module named 'yaml'" >&2; """
    result = client.call("activity.start", command=printing + "exit 1", waitSeconds=40)
    assert (result["pitfall"]["id"], result["pitfall"]["content"]) == (
        entry_id,
        "The package is called PyYAML.",
    )
    assert "No module named 'yaml'" in result["pitfall"]["why"]
    activity_id = result["activity"]["id"]
    for name in ("activity.status", "activity.wait"):
        assert client.call(name, activityId=activity_id)["pitfall"]["id"] == entry_id
    detail = me.call("knowledge.get", id=entry_id)
    assert (detail["entry"]["reuseCount"], detail["events"][-1]["activityId"]) == (1, activity_id)
    for command in (printing + "exit 0", "echo Error: listen EADDRINUSE; exit 1"):
        assert "pitfall" not in client.call("activity.start", command=command, waitSeconds=40)


@pytest.mark.parametrize("lines", [0, 3, 3000])
def test_injection_takes_text_of_any_length_and_counts_the_use(host, me, publish, lines):
    entry_id = publish("Stripe webhooks need the raw body", "Mount express.raw() first.")
    publish(*PITFALLS["pg"])
    filler = "".join(f"Step {n} of the brief concerns the layout of widget{n}.\n" for n in range(lines))
    (match,) = recall.inject(
        host, f"{filler}Add a handler for Stripe webhooks.", session_id=None, purpose="a prompt"
    )
    assert (match.id, match.kind) == (entry_id, "pitfall")
    assert recall.inject(host, filler, session_id=None, purpose="a prompt") == []
    detail = me.call("knowledge.get", id=entry_id)
    assert detail["entry"]["reuseCount"] == 1
    assert (detail["events"][-1]["type"], detail["events"][-1]["detail"]) == ("injected", "a prompt")


def test_nothing_is_offered_when_switched_off(host, publish, configure):
    publish(*PITFALLS["port"])
    configure("[knowledge]\nauto_inject = false")
    assert recall.inject(host, "EADDRINUSE", session_id=None, purpose="a prompt") == []
    assert recall.pitfall_for(host, "Error: EADDRINUSE", activity_id="act-1", session_id=None) is None
