"""A campaign's SQLite file, the single source of truth. docs/record.md describes it."""
