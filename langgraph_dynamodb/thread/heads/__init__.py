"""The HEAD rows: `reading` finds the latest checkpoint, and `changes` writes the rows."""

from .reading import (
    Namespace,
    as_shown,
    by_descending_id,
    each_namespace,
    from_rows,
    greatest_of,
    hides,
    is_in_use,
    keys_of,
    latest,
    latest_first,
    latest_patiently,
    read,
    read_with,
    visible_generation,
)

__all__ = [
    "Namespace",
    "as_shown",
    "by_descending_id",
    "each_namespace",
    "from_rows",
    "greatest_of",
    "hides",
    "is_in_use",
    "keys_of",
    "latest",
    "latest_first",
    "latest_patiently",
    "read",
    "read_with",
    "visible_generation",
]
