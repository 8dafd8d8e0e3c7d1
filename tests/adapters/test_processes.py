import os
import subprocess
import sys
from contextlib import closing

import pytest

from adapters.processes import Child, ChildEnded, spare_a_core


def test_values_errors_and_deaths_all_come_back():
    with closing(Child("test")) as child:
        assert child.submit(print, "noise on stdout").result() is None
        assert child.submit(divmod, 7, 2).result() == (3, 1)
        assert isinstance(child.submit(divmod, 7, 0).exception(), ZeroDivisionError)
        with pytest.raises(ChildEnded, match="3"):
            child.submit(os._exit, 3).result()
        assert not child.alive


def test_a_child_finds_its_parents_modules_and_hands_no_path_on(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("import os\ndef ask(): return os.getenv('PYTHONPATH')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with closing(Child("test")) as child:
        assert child.submit(__import__("only_here").ask).result() is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems choose the cores")
def test_a_child_spares_a_core_if_there_is_another():
    cores = os.sched_getaffinity(0)
    with closing(Child("test")) as child:
        spare_a_core(child.pid)
        left = child.submit(os.sched_getaffinity, 0).result()
    assert left <= cores and len(left) == max(len(cores) - 1, 1)
    assert os.sched_getaffinity(0) == cores


def test_a_busy_child_ends_with_a_parent_that_is_killed(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, time; from adapters.processes import Child\n"
        "child = Child('test'); print(child.submit(os.getpid).result(), flush=True)\n"
        "child.submit(time.sleep, 600).result()\n"
    )
    parent = subprocess.Popen([sys.executable, script], stdout=-1, stderr=-1, text=True)
    assert int(parent.stdout.readline()) != parent.pid
    parent.kill()
    # The child shares the parent's stderr, which closes only when both are gone.
    assert parent.communicate(timeout=30) == ("", "")
