"""What goes to a cluster and comes back, where no cluster is needed to tell. `tests/engines` has the real ones."""

import io
import os
import subprocess
import sys
import tarfile
import time

import pytest

from mcp_server.activities.environments import engine, transfer
from mcp_server.vcs.snapshots import selection
from tests.support.repos import git, make_repo


def test_an_inner_repository_sends_neither_ignored_files_nor_secret_ones(repo, tmp_path):
    library = make_repo(tmp_path / "library", {"code.py": "", ".gitignore": "local\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "library")
    make_repo(repo / "nested", {"code.py": ""})
    for name in ("library/local", "library/.env", "nested/.env"):
        (repo / name).write_text("private")
    plan = {"root": str(repo), "cwd": str(repo), "scratch": None, "files": selection.to_send(repo)}
    transfer.send(sent := io.BytesIO(), plan, {})
    with tarfile.open(fileobj=io.BytesIO(sent.getvalue())) as archive:
        names = {os.path.relpath(f"/{name}", repo) for name in archive.getnames()}
    assert names == {".gitmodules", "README.md", "library/.gitignore", "library/code.py", "nested/code.py"}


def test_a_file_made_while_the_pod_was_pending_is_not_overwritten(repo, tmp_path):
    (report := repo / "report").write_text("the pod's")
    with tarfile.open(tmp_path / "results.tar", "w") as archive:
        archive.add(report)
    plan = {"root": str(repo), "scratch": None, "files": [], "absent": [], "collect": ["report"]}
    plan["listed_at"] = time.time() - 1
    report.write_text("the person's")
    with open(tmp_path / "results.tar", "rb") as source:
        (remark,) = transfer.receive(source, plan, time.time() + 1, str(tmp_path / "aside"))
    assert "left alone" in remark
    assert report.read_text() == "the person's"


def test_a_pods_report_comes_back_to_the_activitys_folder(repo, tmp_path):
    report = tmp_path / "junit/report.xml"
    report.parent.mkdir()
    report.write_text("<testsuite/>")
    with tarfile.open(tmp_path / "results.tar", "w") as archive:
        archive.add(report.parent)
    report.unlink()
    plan = {"root": str(repo), "scratch": None, "files": [], "absent": [], "collect": [], "listed_at": 0}
    with open(tmp_path / "results.tar", "rb") as source:
        transfer.receive(source, plan | {"reports": str(report.parent)}, 0, str(tmp_path / "aside"))
    assert report.read_text() == "<testsuite/>"


@pytest.mark.parametrize("after", [" " + "x" * 390, "\n" + "x" * 390, "x" * 5000])
def test_an_engines_complaint_holds_no_part_of_a_secret_that_masking_would_miss(after):
    secret = "zq81vk-" * 5
    done = subprocess.CompletedProcess([], 1, stderr=f"bad value {secret}{after}".encode())
    assert "vk-" not in engine.complaint(done).replace(secret, "***")


KUBECTL = """#!/bin/sh
echo "$*" >> calls
case "$*" in
*"get pods"*) echo '{"items": [{"metadata": {"name": "pod"}, "status": {"containerStatuses":
    [{"name": "work", "state": {"terminated": {"exitCode": 0}}}]}}]}';;
*tail*) [ -e failed-once ] && echo "the last words" && exit; touch failed-once; exit 1;;
*tar*) exit 1;;
esac
"""


@pytest.mark.slow
def test_a_failed_fetch_is_repeated_and_a_job_whose_results_never_came_is_kept(tmp_path):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    plan = {
        "engine": "kubernetes",
        "name": "job",
        "namespace": None,
        "root": str(tmp_path),
        "collect": ["out"],
    }
    engine.write(
        str(tmp_path),
        engine.PLAN,
        plan | {"scratch": None, "files": [], "absent": [], "has_own_secrets": False},
    )
    engine.write(
        str(tmp_path), engine.REPORT, {"state": "running", "began": 0, "sent_at": 0, "is_sent": True}
    )
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            "from mcp_server.activities.environments.driver import main; main()",
            tmp_path,
        ],
        cwd=tmp_path,
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert (done.returncode, done.stdout) == (0, "the last words\n")
    assert "job was not removed. It is kept for a day." in done.stderr
    assert "delete" not in (tmp_path / "calls").read_text()
