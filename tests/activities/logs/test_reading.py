import json
import os
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.activities.keeper import logfile
from mcp_server.activities.keeper.secrets import Masker
from mcp_server.activities.logs import cleaning
from mcp_server.activities.logs.reading import Log
from tests.support.processes import python


@pytest.fixture
def read(client):
    return lambda result, **more: client.call(
        "activity.readLogs", activityId=result["activity"]["id"], **more
    )


def stored(folder, data, cap=2**30, *, ended=True):
    os.makedirs(f"{folder}/log")
    logfile.Writer(str(folder), cap).append(data)
    return Log(str(folder), len(data) if ended else None)


def read_all(log, size):
    pages = [log.page(0, size)]
    while not pages[-1].eof:
        pages.append(log.page(pages[-1].next_cursor, size))
        assert pages[-1].next_cursor > pages[-2].next_cursor
    return pages


def test_the_cap_keeps_the_start_and_the_end_and_tells_the_gap(finish, read, home):
    flood = "echo cause; yes 0123456789 | head -c 50000000; echo; echo last"
    result = finish(flood, maxLogBytes=1_000_000)
    kept = sum(path.stat().st_size for path in home.glob("activities/*/log/*"))
    assert 875_000 < kept <= 1_000_000
    assert result["tail"].endswith("\nlast\n")
    first = read(result)
    assert first["text"].startswith("cause\n0123456789\n")
    assert first["skippedBytes"] == 0
    assert read(result, pattern="cause|last")["text"] == "cause\nlast\n"
    assert read(result, pattern="cause", tailLines=1)["text"] == "cause\n"
    assert read(result, tailLines=1) | {"binding": 0} == {
        "text": "last\n",
        "nextCursor": 50_000_012,
        "eof": True,
        "skippedBytes": 50_000_012 - kept,
        "binding": 0,
    }


@pytest.mark.parametrize("size", [1, 100, 5000])
def test_pages_never_join_the_lines_on_either_side_of_a_gap(tmp_path, size):
    data = b"a" * 200 + b"b" * 5000
    pages = read_all(stored(tmp_path, data, cap=1024), size)
    start, end = "".join(page.text for page in pages).split("\n")
    assert (start, set(end)) == ("a" * 128, {"b"})
    assert len(start) + len(end) + sum(page.skipped_bytes for page in pages) == len(data)


def test_a_log_that_an_earlier_release_capped_still_reads(tmp_path):
    log = stored(tmp_path, b"0123456\n" * 100, cap=1024)
    (tmp_path / f"log/{0:016d}").unlink()
    assert (log.page(0, 8).text, log.page(0, 8).skipped_bytes) == ("0123456\n", 128)
    assert log.tail(1, 100).skipped_bytes == 128


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (b"a\0b\xff", "ab\ufffd"),
        (b"one\r\ntwo\r\n", "one\ntwo\n"),
        (b"\x1b[1;31mred\x1b[0m \x1b]0;title\x07\x1b]8;;http://x\x1b\\link\n", "red link\n"),
        (
            b"".join(b"\r\x1b[K\x1b[32m%d/5000\x1b[0m" % n for n in range(1, 5001)) + b"\nmarker\n",
            "5000/5000\nmarker\n",
        ),
        (b"10%\r100%\r\x1b[K\ndone", "100%\ndone"),
        (b"a\x1b[2K\x1b[1Gb\n", "b\n"),
        (b"wait |\b/\b-\bok\n", "wait ok\n"),
        (b"keep\na 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "keep\na 2\nb 2\n"),
    ],
    ids=range(8),
)
def test_a_page_is_clean_text(tmp_path, raw, text):
    log = stored(tmp_path, raw)
    assert (log.page(0, 16_000).text, log.page(0, 16_000).eof) == (text, True)
    assert log.tail(10, 16_000).text == text


def test_a_character_written_in_two_pieces_is_read_whole(client, start, printed):
    activity = start(r"printf 'a\342\202'; read; printf '\254'", stdin=True)
    printed(activity, "a")
    first = client.call("activity.readLogs", activityId=activity["id"])
    assert (first["text"], first["nextCursor"], first["eof"]) == ("a", 1, False)
    client.call("activity.write", activityId=activity["id"], text="\n")
    client.call("activity.wait", activityId=activity["id"])
    assert client.call("activity.readLogs", activityId=activity["id"], cursor=1, maxBytes=1)["text"] == "€"


PIECES = st.sampled_from(
    [b"a", b"line", b"\n", b"\r\n", "€".encode(), "😀".encode(), b"\x1b[31m", b"\xff", b"\0"]
)


@given(st.lists(PIECES, max_size=60).map(b"".join), st.integers(1, 40))
def test_pages_of_any_size_add_up_to_the_whole(raw, size):
    with tempfile.TemporaryDirectory() as folder:
        pages = read_all(stored(folder, raw, cap=max(8, len(raw) * 2)), size)
    assert "".join(page.text for page in pages) == cleaning.clean(raw)
    assert all(len(page.text.encode()) <= size or len(page.text) == 1 for page in pages)


@given(st.binary(max_size=300), st.integers(1, 20))
def test_any_bytes_read_as_text_to_the_end(raw, size):
    with tempfile.TemporaryDirectory() as folder:
        pages = read_all(stored(folder, raw), size)
    assert pages[-1].next_cursor == len(raw)
    assert not any(control in page.text for page in pages for control in "\0\x1b\r")


@pytest.mark.parametrize("filler", ['"', "\n", "中", "x"])
def test_no_page_overflows_a_result(finish, read, filler):
    result = finish(python(f"import sys; sys.stdout.buffer.write({filler.encode()!r} * 100_000)"))
    for arguments in ({}, {"tailLines": 100_000}, {"pattern": "^"}):
        page = read(result, maxBytes=1_000_000, **arguments)
        assert page["text"]
        assert "truncated" not in page
        assert len(json.dumps(page, ensure_ascii=False)) <= 30_000


def test_pattern_search_pages_and_tails(finish, read):
    result = finish("seq 1 200000")
    first = read(result, pattern=r"^1234\d+$", maxBytes=20)
    assert first["text"] == "12340\n12341\n12342\n"
    assert read(result, pattern=r"^1234\d+$", maxBytes=6, cursor=first["nextCursor"])["text"] == "12343\n"
    last = read(result, pattern="^7777", tailLines=2)
    assert (last["text"], last["eof"]) == ("77778\n77779\n", True)


@pytest.mark.slow
def test_a_pathological_pattern_is_refused_while_the_server_goes_on(client, finish):
    from concurrent.futures import ThreadPoolExecutor

    activity_id = finish(f"echo {'a' * 60}b")["activity"]["id"]
    with ThreadPoolExecutor() as pool:
        search = pool.submit(client.refused, "activity.readLogs", activityId=activity_id, pattern="(a|aa)+$")
        assert client.call("activity.status", activityId=activity_id)["activity"]["state"] == "exited"
        assert search.result().code == "LIMIT_EXCEEDED"


def test_a_cursor_past_the_end_is_refused(client, finish):
    activity_id = finish("echo hi")["activity"]["id"]
    assert client.refused("activity.readLogs", activityId=activity_id, cursor=4).code == "INVALID_ARGUMENT"
    assert client.call("activity.readLogs", activityId=activity_id, cursor=3)["eof"]


@given(
    st.lists(st.sampled_from([b"s3cret-one", b"other-key", b"s", b"s3c", b"-", b"\n"])).map(b"".join),
    st.data(),
)
def test_secrets_are_masked_wherever_the_stream_is_cut(raw, data):
    masker = Masker([b"s3cret-one", b"other-key"])
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)), max_size=12)))
    written = b"".join(masker.feed(raw[a:b]) for a, b in zip([0, *cuts], [*cuts, len(raw)], strict=True))
    assert written + masker.finish() == raw.replace(b"s3cret-one", b"***").replace(b"other-key", b"***")


@pytest.mark.parametrize(("rest", "whole"), [(b"cret-one!", b"yes3***!"), (b" more", b"yes3 more")])
def test_a_pause_shows_a_short_ending_and_still_masks_what_follows(rest, whole):
    masker = Masker([b"s3cret-one"])
    assert masker.feed(b"yes3") + masker.show_early() + masker.feed(rest) + masker.finish() == whole


def test_a_log_that_cannot_be_written_neither_kills_the_command_nor_hides_its_exit(client, start, home):
    activity = start("read; seq 100000; exit 4", stdin=True)
    log = home / "activities" / activity["id"] / "log"
    (log / f"{0:016d}").symlink_to("/dev/full")
    client.call("activity.write", activityId=activity["id"], text="\n")
    assert client.call("activity.wait", activityId=activity["id"])["activity"]["exit"]["code"] == 4
    assert client.call("activity.readLogs", activityId=activity["id"])["skippedBytes"] > 0


def test_old_logs_are_pruned_and_their_records_stay(client, finish, read, configure):
    configure("[activities]\ntotal_log_bytes = 250_000\n")
    results = [finish("yes | head -c 100000") for _ in range(4)]
    assert [bool(read(result)["text"]) for result in results] == [False, False, True, True]
    assert (read(results[0])["skippedBytes"], read(results[0])["eof"]) == (100_000, True)
    assert len(client.call("activity.list", state="exited")["activities"]) == 4


def test_a_long_pattern_is_checked_and_matched(client, finish, read):
    result = finish(f"echo {'ab' * 60}")
    assert read(result, pattern="ab" * 60)["text"] == "ab" * 60 + "\n"
    error = client.refused("activity.readLogs", activityId=result["activity"]["id"], pattern="(" + "ab" * 60)
    assert error.code == "INVALID_ARGUMENT"
    assert "missing )" in error.message


def test_the_last_matches_of_a_long_log(tmp_path):
    log = stored(tmp_path, b"ERROR first\n" + b"quiet\n" * 400_000 + b"ERROR last\n")
    assert log.search("ERROR", 0, 1000, 1).text == "ERROR last\n"
    assert log.search("ERROR", 0, 1000, 5).text == "ERROR first\nERROR last\n"


def test_a_search_leaves_a_line_that_is_still_being_written(tmp_path):
    page = stored(tmp_path, b"ERROR: one\nERROR: ", ended=False).search("ERROR", 0, 1000)
    assert (page.text, page.next_cursor) == ("ERROR: one\n", 11)


def test_a_wait_from_a_cursor_sees_only_what_is_new(client, start):
    one = {"activityId": start("echo built 1; read; echo built 2; sleep 600", stdin=True)["id"]}
    first = client.call("activity.wait", **one, pattern="built")
    client.call("activity.write", **one, text="\n")
    assert (
        client.call("activity.wait", **one, pattern="built", cursor=first["nextCursor"])["match"] == "built 2"
    )


def test_secrets_are_masked_in_a_flood_too(finish, read):
    result = finish(
        'yes "a line with $API_TOKEN in it" | head -n 200000', env={"API_TOKEN": "hunter2hunter2"}
    )
    assert read(result, pattern="hunter")["text"] == ""
    assert result["nextCursor"] == 200_000 * len("a line with *** in it\n")
