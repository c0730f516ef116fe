import fcntl
import re
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from mcp_server.base import database, globs
from mcp_server.base.atomic import sync_to_disk
from mcp_server.base.database import Database
from mcp_server.vcs import checkouts


def test_a_newer_store_is_refused_untouched(connect, home):
    home.mkdir()
    with closing(sqlite3.connect(home / "moorage.db")) as newer:
        newer.execute("PRAGMA user_version = 999")
    before = (home / "moorage.db").read_bytes()
    assert "newer Moorage" in connect().refused("session.status").message
    assert (home / "moorage.db").read_bytes() == before


def test_a_damaged_database_is_named_and_left_as_it_is(connect, home):
    home.mkdir()
    (home / "moorage.db").write_bytes(b"not a database" * 500)
    error = connect().refused("session.status")
    assert "damaged" in error.message
    assert "move it aside" in error.recovery
    assert (home / "moorage.db").read_bytes() == b"not a database" * 500


def test_a_migration_keeps_the_data_and_a_failed_one_changes_nothing(tmp_path, monkeypatch):
    steps = {
        "1.sql": "CREATE TABLE t (a);",
        "2.sql": "ALTER TABLE t ADD b;",
        "3.sql": "ALTER TABLE t ADD c; oops;",
    }
    for name, sql in steps.items():
        (tmp_path / name).write_text(sql)

    def open_at(version):
        monkeypatch.setattr(database, "MIGRATIONS", [tmp_path / name for name in steps][:version])
        return Database(tmp_path / "x.db")

    open_at(1).insert("t", a=1)
    with pytest.raises(sqlite3.OperationalError):
        open_at(3)
    assert dict(open_at(1).one("SELECT * FROM t")) == {"a": 1}
    assert dict(open_at(2).one("SELECT * FROM t")) == {"a": 1, "b": None}


def test_a_failed_inner_transaction_leaves_the_outer_one(host):
    host.db.run("CREATE TABLE t (a)")
    with host.db.transaction(durable=True):
        host.db.insert("t", a=1)
        with pytest.raises(ZeroDivisionError), host.db.transaction():
            host.db.insert("t", a=2)
            raise ZeroDivisionError
    assert [row["a"] for row in host.db.all("SELECT a FROM t")] == [1]


def test_config_as_people_save_it(client, home, configure):
    configure("")
    (home / "config.toml").write_bytes(b'\xef\xbb\xbf\r\n[activities]\r\n\r\ntracking = "process-group"\r\n')
    assert client.call("activity.start", command="true")["activity"]["trackingCoverage"] == "process-group"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[activities\n", "line 1"),
        ("[activities]\nMax_Log_Bytes = 5000", "activities.Max_Log_Bytes: unknown name"),
    ],
)
def test_a_bad_config_is_named_and_activities_can_still_be_stopped(client, configure, text, cause):
    activity = client.call("activity.start", command="sleep 600")["activity"]
    configure(text)
    message = client.refused("activity.start", command="true").message
    assert "config.toml" in message
    assert cause in message
    assert (
        client.call("activity.stop", activityId=activity["id"], waitSeconds=30)["activity"]["state"]
        == "stopped"
    )


def test_a_threads_connection_closes_with_it(host):
    opened = []
    thread = threading.Thread(target=lambda: opened.append(host.db.connection))
    thread.start()
    thread.join()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        opened[0].execute("SELECT 1")


def test_a_shared_folder_is_not_made_private(connect, home):
    home.mkdir()
    home.chmod(0o1777)
    (home / "someone-elses").touch()
    assert "everyone shares" in connect().refused("session.status").message
    assert home.stat().st_mode & 0o7777 == 0o1777


def test_the_write_ahead_log_is_moved_only_while_writers_are_kept_out(tmp_path):
    db = Database(tmp_path / "test.db")
    assert db.value("PRAGMA wal_autocheckpoint") == 0
    db.run("CREATE TABLE filler (data)")
    for _ in range(30):
        with db.transaction():
            db.run("INSERT INTO filler VALUES (zeroblob(1000000))")
    assert (tmp_path / "test.db-wal").stat().st_size < 7_000_000 < (tmp_path / "test.db").stat().st_size


def test_macos_gets_a_full_sync_a_start_time_and_the_stored_letter_case(tmp_path, monkeypatch):
    asked = []

    def control(_, request, *rest):
        asked.append(request)
        return b"/Users/Me\0\0"

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "F_GETPATH", 50, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    sync_to_disk(tmp_path)
    assert checkouts.as_stored(tmp_path) == Path("/Users/Me")
    assert asked == [51, 50]


@given(st.text("ab*?/[]!.\\", max_size=8), st.text("ab/.", min_size=1, max_size=8))
def test_quick_globs_match_what_the_librarys_own_do(pattern, path):
    try:
        expected = GitIgnoreSpec.from_lines([pattern], backend="simple").match_file(path)
    except (ValueError, re.error):
        reject()
    assert globs.compiled([pattern]).match_file(path) == expected
