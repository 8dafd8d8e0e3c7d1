import re
import subprocess
import sys
from pathlib import Path

import pytest

import loopctl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def script(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return "\n".join(blocks)


@pytest.mark.parametrize("page", [p for p in PAGES if script(p)], ids=lambda page: page.name)
def test_a_pages_python_runs_in_an_empty_folder(page, tmp_path):
    assert not re.search(r"^\s*(from|import) (surrogate|adapters|loopctl\.)", script(page), re.M)
    (tmp_path / "example.py").write_text(script(page), encoding="utf-8")
    ran = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_loads():
    assert [name for name in loopctl.__all__ if not callable(getattr(loopctl, name))] == []


def test_help_and_import_load_no_heavy_library():
    probe = (
        "import sys, atexit, loopctl.cli.app as app;"
        "heavy = {'torch', 'numpy', 'pandas', 'pydantic'};"
        "atexit.register(lambda: print(heavy & set(sys.modules)));"
        "app.main(['--help'])"
    )
    ran = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    assert ran.stdout.splitlines()[-1] == "set()"


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in loopctl.__all__ if not re.search(rf"`{name}\b", reference)] == []
