"""The control-room page and the report: one set of figures, from a bounded digest of a record."""

DEFAULT_PORT = 8765
