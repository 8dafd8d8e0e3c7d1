"""Where benchmarks keep their figures."""

import json
from pathlib import Path
from typing import Any

from surrogate.files import atomic_path

RESULTS = Path(__file__).with_name("results")
SCRATCH = Path(__file__).with_name("scratch")  # ignored by git


def save(name: str, figures: dict[str, Any]) -> None:
    """Store and print a benchmark's figures."""
    text = json.dumps(figures, indent=1, default=lambda numeric: numeric.tolist())
    with atomic_path(RESULTS / f"{name}.json") as path:
        path.write_text(text + "\n", encoding="utf-8")
    print(text)
