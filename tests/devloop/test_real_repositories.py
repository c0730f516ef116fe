"""A loop in a repository with the settings and tools that people really have."""

import subprocess

from tests.devloop.playing import RUNNER
from tests.support.repos import commit, git, make_repo


def test_a_loop_ships_signed_commits_with_a_submodule_a_daemon_and_no_hook(
    start, repo, tmp_path, monkeypatch
):
    library = make_repo(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    commit(repo, {})
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    settings = {
        "submodule.recurse": "true",
        "commit.gpgSign": "true",
        "gpg.format": "ssh",
        "user.signingKey": tmp_path / "key",
        "hook.counts.command": f"echo ran >> {tmp_path}/hooks",
        "hook.counts.event": "post-index-change",
    }
    for name, value in settings.items():
        git(repo, "config", name, value)
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    loop = start(testCommand=f"setsid sleep 600 & {RUNNER}")
    loop.design()
    (tmp_path / "hooks").unlink(missing_ok=True)
    loop.build()
    branch = loop.ship()["branch"]
    assert "BEGIN SSH SIGNATURE" in git(repo, "cat-file", "commit", branch)
    # Only `git worktree add` runs the user's hooks.
    assert not (tmp_path / "hooks").exists() or (tmp_path / "hooks").read_text().count("ran") < 8


def test_the_first_words_of_a_sentence_are_not_taken_for_a_loops_id(client):
    prompt = client.portal.call(client.client.get_prompt, "devloop", {"requirement": "add", "loopId": "a"})
    assert "from the user's message" in prompt.messages[0].content.text
