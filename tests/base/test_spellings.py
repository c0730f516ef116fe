"""What of a Mac's names can be tried on any disk. The rest is in tests/mac."""

import pytest

from mcp_server.base import spellings
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import diffs, move_plans
from tests.workspaces.worktrees import sh


def test_case_and_unicode_form_make_spellings_of_one_name():
    names = ["CAF\u00c9", "cafe\u0301", "cafe", "a/B", "A/b", "b"]
    assert spellings.alike(names) == [["A/b", "a/B"], ["CAF\u00c9", "cafe\u0301"]]


def test_a_path_that_is_stored_as_given_or_absent_stays(repo):
    assert spellings.stored(repo.parent, "repo/Absent/file") == "repo/Absent/file"


def test_where_case_is_ignored_a_second_spelling_of_a_tracked_file_is_refused(repo, monkeypatch):
    monkeypatch.setattr(spellings, "ignores_case", lambda _: True)
    tree = sh(
        repo,
        "git update-index --add --cacheinfo 100644,$(git hash-object README.md),readme.md; git write-tree;"
        "git read-tree HEAD",
    )
    with pytest.raises(MoorageError, match=r"README\.md and readme\.md would be one file"):
        move_plans.require_distinct_names(repo, diffs.entries(repo, "HEAD", tree))
