"""The operations on many items at once: backup, restore, migration and embedding again."""

from ...format.store.keys import Place


def item_name(place: Place) -> str:
    """How an item is named to a `progress` function and in a report."""
    return f"{'.'.join(place.namespace)}/{place.id}"
