"""Figures, their targets, and tables of them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

COUNT, TIMES, SHARE, SECONDS = "{:,.0f}", "{:.2f}x", "{:.1%}", "{:.2f} s"


@dataclass(frozen=True)
class Figure:
    """`must` and `goal` are floors, or with `under`, ceilings."""

    value: float
    style: str = COUNT
    must: float | None = None
    goal: float | None = None
    under: bool = False

    @property
    def holds(self) -> dict[str, bool]:
        bounds = {"must": self.must, "goal": self.goal}
        return {
            name: self.value < bound if self.under else self.value >= bound
            for name, bound in bounds.items()
            if bound is not None
        }

    def __str__(self) -> str:
        verdicts = "; ".join(
            f"{name} {'<' if self.under else '>='} {self.style.format(getattr(self, name))}: "
            + ("holds" if holds else "**missed**")
            for name, holds in self.holds.items()
        )
        return self.style.format(self.value) + (f" ({verdicts})" if verdicts else "")


Row = dict[str, Figure | str | int]


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: list[Row]

    def verdicts(self, kind: str) -> Iterator[bool]:
        figures = (cell for row in self.rows for cell in row.values() if isinstance(cell, Figure))
        return (figure.holds[kind] for figure in figures if kind in figure.holds)

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        lines = [columns, ["---"] * len(columns), *([str(row.get(c, "-")) for c in columns] for row in self.rows)]
        grid = "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)
        return "\n\n".join(filter(None, [f"## {self.title}", self.note, self.rows and grid])) + "\n"

    def record(self) -> dict[str, Any]:
        def plain(cell: Figure | str | int) -> Any:
            if not isinstance(cell, Figure):
                return cell
            return {**asdict(cell), "holds": cell.holds} if cell.holds else cell.value

        rows = [{column: plain(cell) for column, cell in row.items()} for row in self.rows]
        return {"title": self.title, "note": self.note, "rows": rows}


def skipped(title: str, reason: str) -> Table:
    return Table(title, f"Not measured: {reason}", [])
