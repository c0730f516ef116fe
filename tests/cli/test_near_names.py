"""A name that fits no worktree gets the nearest one as a suggestion, which is not acted on."""

import pytest

from tests.support.clients import moorage


@pytest.mark.parametrize("typed", ["résumé", "RE\u0301SUME\u0301", "Résume"])
def test_cleanup_suggests_the_nearest_branch(repo, typed):
    moorage("new", "Résumé", cwd=repo)
    assert "Did you mean 'Résumé'?" in moorage("cleanup", typed, cwd=repo, code=1).stderr


def test_restore_suggests_the_nearest_branch(repo):
    moorage("new", "Résumé", cwd=repo)
    moorage("cleanup", "Résumé", cwd=repo)
    assert "Did you mean 'Résumé'?" in moorage("restore", "résumé", cwd=repo, code=1).stderr


def test_a_name_like_no_other_gets_no_suggestion(repo):
    assert "Did you mean" not in moorage("diff", "zzz", cwd=repo, code=1).stderr
