"""A saved model: a folder with `model.json`, and the safetensors file that it names."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surrogate.arrays import Floats
from surrogate.errors import InputError
from surrogate.files import atomic_path
from surrogate.scale import Scale

FORMAT_VERSION = 1
CARD_NAME = "model.json"
SHIPPED_MODEL = Path(__file__).with_name("shipped")


class Card(BaseModel):
    """All that is known about a model, apart from its arrays."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    hash: str = Field(default="", pattern=r"^[0-9a-f]*$")
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    domain: dict[str, tuple[float, float]]
    constants: dict[str, float]
    scales: dict[str, Scale]
    features: tuple[str, ...]
    provenance: dict[str, Any] = {}
    test_figures: dict[str, Any] = {}


def fingerprint(card: Card, arrays: Mapping[str, Floats]) -> str:
    """A hash of everything that predictions depend on."""
    described = [card.inputs, card.outputs, card.features, card.domain, card.constants]
    described.append({name: (scale.log, scale.floor) for name, scale in card.scales.items()})
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()[:16]


def check_destination(folder: Path) -> None:
    """Refuse a place where saving would overwrite something that is not a model."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder. Choose another name.")
    if (folder / CARD_NAME).exists():
        _read_card(folder)


def save_model(folder: Path, card: Card, arrays: Mapping[str, Floats]) -> None:
    """Write the weights under a new name, then the card: a crash leaves a whole model."""
    check_destination(folder)
    replaced = _read_card(folder).hash if (folder / CARD_NAME).exists() else card.hash
    with atomic_path(weights_path(folder, card.hash)) as path:
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        path.write_bytes(safetensors.numpy.save(contiguous))
    with atomic_path(folder / CARD_NAME) as path:
        path.write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")
    if replaced != card.hash:
        weights_path(folder, replaced).unlink(missing_ok=True)


def load_model(folder: Path) -> tuple[Card, dict[str, Floats]]:
    """Read a model, and check that it is whole."""
    folder = folder.parent if folder.name == CARD_NAME else folder
    card = _read_card(folder)
    path = weights_path(folder, card.hash)
    cure = "Copy the model's whole folder again, or train it anew."
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged. {cure}") from error
    if fingerprint(card, arrays) != card.hash:
        raise InputError(f"The model in {folder} has changed since it was saved. {cure}")
    return card, arrays


def weights_path(folder: Path, model_hash: str) -> Path:
    """Where a model's folder keeps the weights with this hash."""
    return folder / f"weights-{model_hash}.safetensors"


def _read_card(folder: Path) -> Card:
    path = folder / CARD_NAME
    if not path.is_file():
        raise InputError(
            f"{folder} is not a model: it holds no {CARD_NAME}. "
            "Give a folder that `loopctl train` wrote."
        )
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
        card = None if is_newer else Card.model_validate(content)
    except (ValueError, ValidationError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a loopctl model. Use another folder."
        ) from error
    if card is None:
        raise InputError(
            f"{path} has format version {content['format_version']}, and this loopctl reads up to "
            f"{FORMAT_VERSION}. Upgrade loopctl."
        )
    return card
