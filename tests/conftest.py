import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

# Tests run side by side, and threads that spin for a busy core slow them all.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def field_data():
    """The folder of other people's files, which are not part of the project."""
    folder = os.environ.get("LOOPCTL_FIELD_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("LOOPCTL_FIELD_DATA names no folder")
    return Path(folder)


@pytest.fixture
def cli(capsys):
    """Run a command in this process: cli("status", folder, "--json").json["shots"]."""
    from loopctl.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(code=stopped.value.code, out=out, err=err, json=parsed)

    return run
