"""The values in a workspace's secret files are masked, wherever a file lies and however a loader reads it."""

import os
import subprocess

import pytest

from mcp_server.host.records import workspaces

SECRET = "k9Xw27qLm4"


@pytest.fixture
def known(host, person):
    """The secrets of the primary checkout, as a call would now find them."""
    workspace_id = person.call("session.status")["binding"]["workspaceId"]
    return lambda: host.secrets(workspaces.get(host.db, workspace_id))


@pytest.fixture
def large(repo):
    for number in range(400):
        (repo / "packages" / str(number)).mkdir(parents=True)
    return repo


def write(path, text=f"TOKEN={SECRET}\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def logged(person):
    command = "cut -d= -f2 services/billing/api/.env"
    return person.call("activity.start", command=command, waitSeconds=30)["tail"]


def test_a_deep_file_is_masked_in_a_log(repo, person):
    write(repo / "services/billing/api/.env")
    assert logged(person) == "***\n"


def test_a_deep_file_that_is_new_in_a_large_tree_is_masked_in_a_log(large, person, known):
    known()
    write(large / "services/billing/api/.env")
    assert logged(person) == "***\n"


def test_a_value_that_changes_deep_in_a_large_tree_is_known_at_once(large, known):
    write(large / "services/billing/api/.env", "TOKEN=the-first-one\n")
    known()
    write(large / "services/billing/api/.env")
    assert SECRET in known().values


def test_a_further_call_in_a_large_tree_looks_at_a_bounded_number_of_folders(large, known, monkeypatch):
    for number in range(1000):
        (large / "packages/0" / str(number)).mkdir()
    known()
    looked_at = []
    real_stat = os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **options: looked_at.append(path) or real_stat(path, **options)
    )
    known()
    assert len(looked_at) < 400


@pytest.mark.parametrize(
    ("sign", "folder"),
    [
        ("env/pyvenv.cfg", "env/lib/package"),
        ("target/CACHEDIR.TAG", "target/debug"),
        ("a", "a-b/node_modules/c"),
    ],
)
def test_the_samples_in_installed_packages_are_no_secrets(repo, known, sign, folder):
    write(repo / sign, "")
    write(repo / folder / ".env")
    assert SECRET not in known().values


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (f"TOKEN={SECRET}#comment", SECRET),  # Node and Ruby
        (f"TOKEN={SECRET}#comment", f"{SECRET}#comment"),  # Python, Compose and a shell
        (f"TOKEN: {SECRET}", SECRET),
        (f"TOKEN:{SECRET} # Compose needs no space", SECRET),
        (f"TOKEN: '{SECRET}'", SECRET),
        (f"TOKEN=`{SECRET}`", SECRET),
        (f"\ufeffTOKEN: {SECRET}\r\nOTHER: 1\r\n", SECRET),
        (f"OTHER=1\rTOKEN={SECRET}#comment\r", SECRET),
        (f'NAME="never closed\nTOKEN={SECRET}\nOTHER="x"', SECRET),
        ('TOKEN="first\\nsecond\\tthird"', "first\nsecond\\tthird"),  # Node expands only line ends.
        ("TOKEN: k9Xw\\!27qL", "k9Xw!27qL"),  # Ruby
        ("TOKEN=k9Xw$$27qL", "k9Xw$27qL"),  # Compose
        ("TOKEN=${FROM_OUTSIDE:-k9Xw27qL}", "k9Xw27qL"),
        ("BASE=k9Xw\nTOKEN=${BASE}27qL", "k9Xw27qL"),
        (f"DATABASE_URL: postgres://app:{SECRET}@db/app", SECRET),
    ],
)
def test_each_loader_s_reading_is_known(repo, known, text, value):
    write(repo / ".env", text)
    assert value in known().values


@pytest.mark.parametrize(
    "text",
    [
        "TOKEN=k9Xw27qL; export TOKEN",
        "export REGION=eu TOKEN=k9Xw27qL",
        "TOKEN='k9Xw'\\''27qL'",
        'TOKEN=k9"Xw 27"qL # comment',
        'TOKEN="k9Xw\\$27qL"',
        "TOKEN=k9Xw\\\n27qL",
        "readonly TOKEN=k9Xw27qL",
        "if true; then TOKEN=k9Xw27qL; fi",
        "TOKEN=k9Xw27qL$UNSET",
    ],
)
def test_what_a_real_shell_reads_is_known(repo, known, text):
    write(repo / ".envrc", text)
    read = subprocess.run(
        ["sh", "-c", '. ./.envrc; printf %s "$TOKEN"'], cwd=repo, capture_output=True, text=True
    )
    assert read.stdout in known().values


@pytest.mark.parametrize(
    "text",
    ["TOKEN=${FROM_OUTSIDE}", 'TOKEN="$(pass show deploy)"', "TOKEN= # fill this in", "TOKEN=<your token>"],
)
def test_a_reference_to_a_value_is_no_secret(repo, known, text):
    before = known()
    write(repo / ".env", text)
    assert known() == before


def test_the_end_of_a_path_is_no_secret(repo, known):
    write(repo / ".env", "CREDENTIALS=$HOME/secrets")
    assert "/secrets" not in known().values


def test_variables_that_double_each_other_stay_small(repo, known):
    write(repo / ".env", "TOKEN=abcdef\n" + "TOKEN=${TOKEN}${TOKEN}\n" * 60)
    assert len(known().values[0]) < 100_000
