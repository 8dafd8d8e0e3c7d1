import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.pic.queue.executors import LocalExecutor
from adapters.pic.queue.importing import import_runs
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.settings import QueueSettings
from adapters.pic.queue.task import RESULT_NAME
from adapters.pic.queue.template import Template, fill, read_back
from surrogate.errors import InputError
from tests.adapters.pic.queue import toy

EPOCH_DECK = """
begin:species
  name = electron
  density = {{n_e}} * critical(omega)  # of the slab
end:species
begin:species
  name = carbon
  density = 3 * critical(omega)
end:species
begin:species
  name = proton
  density = {{n_p}} * critical(omega)
end:species
lasers = {"a0": {{a0}}, "delay": -{{delay}}}
"""
numbers = st.floats(allow_nan=False, allow_infinity=False)


@given(st.fixed_dictionaries(dict.fromkeys(["n_e", "n_p", "a0", "delay"], numbers)))
def test_a_filled_deck_gives_back_its_exact_inputs(values):
    assert read_back(EPOCH_DECK, fill(EPOCH_DECK, values)) == values


def test_inputs_are_found_in_a_deck_that_was_edited_in_other_ways():
    deck = "  a0=1.5D+1 ! Fortran\r\nextra = 4\r\nthickness =  .25\r\n"
    template = "a0 = {{a0}}\nthickness = {{d}}"
    assert read_back(template, deck) == {"a0": 15.0, "d": 0.25}
    assert read_back(template, deck + "a0 = 3") == {"d": 0.25}


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("stdin =", "stdn =", "code.stdn is no known key. Did you mean 'stdin'"),
        ("x = [-5, 5]", "xx = [-5, 5]", "input.deck, line 1: {{x}} is not under [inputs]"),
        ("x = [-5, 5]", "x = [-5, 5]\nz = [0, 1]", "'z' would do nothing"),
        ("x = [-5, 5]", "x = [5, -5]", "[lowest, highest]"),
        ("['input.deck']", "['lost.deck']", "lost.deck, which is not there"),
        ("table = 'out.csv'", "post = 'python post.py'", "code.post must be a list"),
        ("[code]", "[code", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_queue_file_is_named(tmp_path, old, new, told):
    path = toy.write_queue_file(tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError) as caught:
        QueueSettings.load(path)
    assert told in str(caught.value)
    assert "queue.toml" in str(caught.value)


def test_a_missing_program_is_found_before_any_run(tmp_path):
    path = toy.write_queue_file(tmp_path, code="post = ['no-such-program']")
    with pytest.raises(InputError, match="no-such-program"):
        QueueSettings.load(path).executor(tmp_path)


def test_a_post_processed_spectrum_gives_cutoff_and_flux(tmp_path):
    post = (
        "rows = [f'{e / 10},{(e <= 110) * {{height}} }' for e in range(150, 0, -1)]\n"
        "open('dnde.csv', 'w').write('\\n'.join(['energy_mev,spectrum', *rows]))"
    )
    backend = Template(
        decks={"post.py": post},
        inputs={"height": (0, 9)},
        command=[sys.executable, "-c", "pass"],
        post=[sys.executable, "post.py"],
        table="dnde.csv",
    )
    output = backend.run({"height": 3}, 0, tmp_path)
    assert output.outcomes == pytest.approx({"e_max_mev": 11, "flux_per_m2": 3 * (11 - 1)})
    assert np.all(np.diff(output.energy_mev) > 0)


def run_by_hand(folder, name, x, mode=toy.GOOD):
    (folder / name).mkdir()
    (folder / name / "input.deck").write_text(f"x = {x}\nmode = {mode}\nseed = 4\n")
    command = [sys.executable, "-S", folder / "toy.py"]
    subprocess.run(command, cwd=folder / name, input=b"input.deck", check=False)
    return folder / name


def test_finished_folders_are_imported_and_the_broken_ones_named(tmp_path, caplog):
    queue = toy.write_queue_file(tmp_path)
    modes = [toy.GOOD, toy.NAN, toy.GOOD, toy.CRASH]
    folders = [run_by_hand(tmp_path, f"run{x}", x, mode) for x, mode in enumerate(modes)]
    runs = import_runs(folders, queue)
    assert runs[["x", "y", "seed"]].to_numpy().tolist() == [[0, 0, 4], [2, 4, 4]]
    assert "run1 is left out" in caplog.text
    assert "run3 is left out" in caplog.text


def test_inputs_of_imported_runs_can_come_from_a_table(tmp_path, cli):
    queue = toy.write_queue_file(tmp_path)
    folder = run_by_hand(tmp_path, "old", 3)
    (folder / "input.deck").unlink()
    out, cases = tmp_path / "runs.csv", tmp_path / "cases.csv"
    refused = cli("import", folder, "--queue", queue, "-o", out)
    assert refused.code == 2
    assert "does not show x, mode" in refused.err
    cases.write_text("folder,x,mode\nold,3,0\n")
    done = cli("import", folder, "--queue", queue, "--cases", cases, "-o", out, "--json")
    assert done.json["runs"] == 1
    assert ",3.0,0.0,9.0," in out.read_text()


def test_a_result_file_from_a_newer_release_is_refused(tmp_path):
    path = tmp_path / RESULT_NAME
    path.write_text(json.dumps({"format": 99, "inputs": {}, "seed": 0}))
    with pytest.raises(InputError, match="newer loopctl"):
        RunResult.load(path)


def test_a_mended_script_meets_no_old_result_and_rescues_the_finished_run(tmp_path):
    post = f"post = ['{sys.executable}', '-S', '{{{{here}}}}/post.py']"
    (tmp_path / "post.py").write_text("a_typo")
    broken = toy.task(tmp_path, x=3, code=post)
    with LocalExecutor(1) as executor:
        assert executor.submit(broken).result().fault == "unreadable"
    with pytest.raises(InputError, match="ended with status 1"):
        import_runs([tmp_path], tmp_path / "queue.toml")
    assert toy.task(tmp_path, x=3, code=post).stored() is not None

    (tmp_path / "post.py").write_text("pass")
    assert toy.task(tmp_path, x=3, code=post).stored() is None
    (row,) = import_runs([tmp_path], tmp_path / "queue.toml").to_dict("records")
    assert (row["x"], row["y"], row["seed"]) == (3, 9, 7) and row["cost_s"] > 0
    assert len(toy.starts(tmp_path)) == 1


def test_a_study_that_is_moved_runs_the_same_solver_and_a_changed_deck_does_not(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    solver = QueueSettings.load(toy.write_queue_file(old)).code.solver
    old.rename(new)
    assert QueueSettings.load(new / "queue.toml").code.solver == solver
    (new / "input.deck").write_text("x = {{x}}\nmode = {{mode}}\n")
    assert QueueSettings.load(new / "queue.toml").code.solver != solver
