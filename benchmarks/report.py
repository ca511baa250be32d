"""What the meter reports, and how figures are named and printed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

Figures = dict[str, float]

MB = 1024 * 1024


@dataclass
class Bill:
    """The emulator's bill, with round trips. Importing its own class would load moto here."""

    write_units: float = 0
    read_units: float = 0
    dollars: float = 0
    operations: Counter[str] = field(default_factory=Counter)
    round_trips: int = 0

    @property
    def requests(self) -> int:
        return self.operations.total()

    def __add__(self, other: Bill) -> Bill:
        return Bill(**{name: own + vars(other)[name] for name, own in vars(self).items()})


@dataclass(frozen=True)
class Stored:
    table_bytes: int
    bucket_bytes: int
    dollars_a_month: float = 0

    @property
    def kilobytes(self) -> int:
        return (self.table_bytes + self.bucket_bytes) // 1024


def cost(bill: Bill, stored: Stored) -> Figures:
    return {
        "$ per 1000": bill.dollars * 1000,
        "write units": bill.write_units,
        "read units": bill.read_units,
        "requests": bill.requests,
        "KB stored": stored.kilobytes,
    }


def reading(name: str, bill: Bill) -> Figures:
    return {f"{name}: round trips": bill.round_trips, f"{name}: read units": bill.read_units}


def show(title: str, columns: Mapping[str, Figures]) -> None:
    if not columns:
        return
    widths = {name: max(12, len(name) + 2) for name in columns}
    print(f"\n{title:<36}" + "".join(f"{name:>{width}}" for name, width in widths.items()))
    for figure in next(iter(columns.values())):
        cells = (f"{_number(columns[name][figure]):>{width}}" for name, width in widths.items())
        print(f"  {figure:<34}" + "".join(cells), flush=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
