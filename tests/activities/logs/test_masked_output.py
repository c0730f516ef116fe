"""What a command prints is masked before it is stored, and that changes no verdict."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.activities.keeper.secrets import Masker

TOKEN = "ghp_" + "a1" * 18
KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEA\nc2VjcmV0+/==\n-----END RSA PRIVATE KEY-----"
MASKED = {
    f"{TOKEN} ": "*** ",
    f"\x1b[1;32m{TOKEN}\x1b[0m ": "\x1b[1;32m***\x1b[0m ",
    "key=sk-ant-api03-Abcdefghijklmnopqrstuvwxyz.\n": "key=***.\n",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.abcdefghijkl\n": "***\n",
    f"{KEY}\n": "***\n",
    KEY.replace("\n", "\r\n") + " ": "*** ",
    '"' + KEY.replace("\n", "\\n") + '"': '"***"',
    "s3cret-one ": "*** ",
}
KEPT = [
    "task-0123456789-0123456789-0123 ",
    "npm_config_cache ",
    "----- ",
    "-----BEGIN CERTIFICATE-----\nMIIE\n",
    "It starts with -----BEGIN PRIVATE KEY-----, always.\n",
]


@given(st.lists(st.sampled_from([*MASKED, *KEPT]), max_size=6), st.integers(1, 90))
def test_tokens_and_keys_are_masked_wherever_the_stream_is_cut(pieces, size):
    raw, masker = "".join(pieces).encode(), Masker([b"s3cret-one"])
    written = b"".join(masker.feed(raw[at : at + size]) for at in range(0, len(raw), size))
    assert (written + masker.finish()).decode() == "".join(MASKED.get(each, each) for each in pieces)


@pytest.mark.parametrize("prompt", [b"Push to github", b"yes/n", b"[===-----", b"install hf_x"])
def test_a_prompt_that_ends_like_the_start_of_a_token_is_shown_in_a_pause(prompt):
    masker = Masker([])
    assert masker.feed(prompt) + (masker.show_early() if masker.could_show_more else b"") == prompt


def test_half_a_token_is_not_shown_in_a_pause():
    masker = Masker([])
    assert masker.feed(f"use {TOKEN[:20]}".encode()) == b"use "
    assert not masker.could_show_more


@pytest.mark.parametrize("before", [r"\n", r"\0\n"])
def test_secrets_are_masked_after_a_flood_and_after_a_zero_byte(finish, repo, before):
    (repo / "notes").write_text(f"{TOKEN} hunter2hunter2 {KEY}\n")
    command = f"seq 200000; printf '{before}' | cat - notes > both; cat both"
    assert finish(command, env={"DB_PASSWORD": "hunter2hunter2"})["tail"].endswith("\n*** *** ***\n")


def test_a_traced_dotenv_file_and_a_printed_key_reach_no_log(finish, repo, home):
    (repo / ".env").write_bytes(f"DB_PASSWORD=hunter2hunter2\nCI_THING={TOKEN}\nPORT=300000\n".encode())
    (repo / "notes").write_text(f"{KEY}\nglpat-{'x9' * 12}\n")
    tail = finish("set -x; . ./.env; set +x; cat notes")["tail"]
    assert re.findall(r"\w+=.*", tail) == ["DB_PASSWORD=***", "CI_THING=***", "PORT=300000"]
    assert tail.endswith("***\n***\n")
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert not re.search(rb"hunter2|a1a1|MIIE|x9x9", stored)


@pytest.mark.parametrize(
    ("value", "pattern"),
    [
        ("postgres", "postgres is ready"),
        ("hunter2.hunter2", r"hunter2\.hunter2 is ready"),
        ("0f3a9c77e2b0", r"^[0-9a-f]{12} is ready"),
        (TOKEN, r"ghp_\w+ is ready"),
    ],
)
def test_masking_changes_no_verdict(client, value, pattern):
    started = client.call(
        "activity.start",
        command='echo "$POSTGRES_PASSWORD is ready"; sleep 600',
        env={"POSTGRES_PASSWORD": value},
        readyPattern=pattern,
        waitSeconds=10,
    )["activity"]
    assert started["readiness"] == "ready"
    waited = client.call("activity.wait", activityId=started["id"], pattern=pattern, waitSeconds=10)
    assert waited["match"] == f"{value if value == 'postgres' else '***'} is ready"


def test_a_mask_does_not_match_what_was_never_printed(client, finish):
    env = {"A_TOKEN": "first-secret", "B_TOKEN": "other-secret"}
    for command in ("echo '*** is ready'", 'echo "$B_TOKEN is ready"'):
        activity = finish(command, env=env, readyPattern="first-secret is ready")["activity"]
        assert client.call("activity.wait", activityId=activity["id"])["activity"]["readiness"] == "failed"
