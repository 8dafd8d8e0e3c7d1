"""Making what can be made of a reply that breaks the protocol."""

import uuid
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from adapters.protocol import MAX_BATCH, MAX_REPLY_BYTES, Reply, Report, Status, first_fault


def salvage_reply(frames: Sequence[bytes]) -> Reply | None:
    """A reply that did not decode, with `lost` in place of each malformed report.

    An adapter repeats a report until it arrives, so ignoring one would hold up all that follow.
    """
    try:
        fields = from_json(frames[0]) if sum(map(len, frames)) <= MAX_REPLY_BYTES else {}
        reports = [_salvage(report, frames) for report in fields["reports"][: MAX_BATCH + 1]]
        return Reply.model_validate(
            {**fields, "reports": reports, "position": None, "context": None}
        )
    except (ValueError, TypeError, KeyError):
        return None


def _salvage(fields: Any, frames: Sequence[bytes]) -> Report:
    try:
        return Report.model_validate(fields, context=frames)
    except ValidationError as error:
        message = f"the adapter's report was malformed: {first_fault(error)}"
    fields = fields if isinstance(fields, dict) else {}
    shot_id = fields.get("shot_id")
    halts = fields.get("halt") or fields.get("status") in (Status.INTERLOCK, Status.OUT_OF_TARGETS)
    lost = {"status": Status.LOST, "message": message, "halt": message if halts else ""}
    if fields.get("kind", "result") == "result" and type(shot_id) is int and 0 <= shot_id <= 2**53:
        return Report.model_validate(lost | {"shot_id": shot_id})
    return Report.model_validate(lost | {"kind": "unasked", "id": uuid.uuid4().hex})
