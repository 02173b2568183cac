"""A result file tells which code it was measured on."""

import subprocess
from pathlib import Path

import pytest

import flopwatch
from flopwatch import Result, Run
from flopwatch.report import render_sources
from flopwatch.report.history import Source


def git(*words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def saved(name):
    return flopwatch.load(Run([Result(name="f", seconds=1.0)]).save(name))


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("code.py").write_text("one")
    git("init")
    git("add", ".")
    git("commit", "-m", "Base")
    return git("rev-parse", "HEAD")


def test_only_a_change_to_a_tracked_file_is_dirty(head):
    Path("untracked.txt").touch()
    clean = saved("clean.json")
    Path("code.py").write_text("two")
    changed = saved("changed.json")
    assert [(run.commit, run.dirty) for run in (clean, changed)] == [(head, False), (head, True)]

    sources = [Source("clean.json", clean), Source("changed.json", changed)]
    page = render_sources(sources, "markdown", 100)
    assert (f"run 1 {head[:7]} " in page, f"run 2 {head[:7]}-dirty" in page) == (True, True)
    rows = render_sources(sources, "csv", 100).splitlines()
    assert [row.rpartition(",")[2] for row in rows] == ["dirty", "False", "True"]


def test_a_loaded_run_takes_nothing_from_the_folder_it_is_saved_in(head):
    Path("code.py").write_text("two")
    old = flopwatch.load(Path(__file__).parent / "data/cpu-gemm.json")
    again = flopwatch.load(old.save("again.json"))
    assert (again.commit, again.dirty) == (old.commit, None)


def test_without_git_both_are_unknown(head, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run = saved("run.json")
    assert (run.commit, run.dirty) == (None, None)
