"""What the docs show works, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

import flopwatch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_a_new_workload_and_a_new_backend_are_one_file_each(cli, tmp_path):
    shutil.copytree(Path(flopwatch.__file__).parent, tmp_path / "src/flopwatch")
    for code in blocks("extending.md", "python"):
        (tmp_path / code.splitlines()[0].removeprefix("# ")).write_text(code)
    lines = blocks("extending.md", "sh")
    assert len(lines) == 2
    for line in lines:
        more = ("--device", "cpu", "--budget", 0.005, "--out", "r.json")
        assert cli(*line.split()[1:], *more, PYTHONPATH=str(tmp_path / "src")).returncode == 0
        run = flopwatch.load(tmp_path / "r.json")
        assert [result.backend for result in run] == line.split()[-1].split(",")
        assert all(result.ok and 0 < result.error < 1e-6 for result in run)
