"""Pydantic's findings, in the words of the campaign file."""

from pydantic import ValidationError


def explain(error: ValidationError, source: str) -> str:
    """One line for each mistake: the source, the key and the cure."""
    lines = []
    for finding in error.errors(include_url=False):
        key = "".join(
            f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in finding["loc"]
        ).lstrip(".")
        if finding["type"] == "missing":
            message = "is missing. Add it."
        elif finding["type"] == "value_error":
            message = finding["msg"].removeprefix("Value error, ")
        elif finding["type"] == "model_type":
            message = f"must be a table, as in {{ key = value }}, not {finding['input']!r:.60}."
        else:
            message = f"{finding['msg']}, not {finding['input']!r:.60}."
        lines.append(f"{source}: {key}: {message}" if key else f"{source}: {message}")
    return "\n".join(lines)
