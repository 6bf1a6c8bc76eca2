"""What a circuit is, in plain values."""

from typing import Any

from pccore.circuit.circuit import Circuit
from pccore.circuit.determinism import is_deterministic
from pccore.circuit.scopes import is_decomposable, is_smooth, is_structured_decomposable
from pccore.storage.dataset import describe_columns


def sizes(circuit: Circuit) -> dict[str, Any]:
    return {
        "variables": circuit.variables,
        "units": circuit.units,
        "edges": int(circuit.edges),
        "parameters": int(circuit.parameter_count),
    }


def summary(circuit: Circuit) -> dict[str, Any]:
    """Its sizes, structural properties and columns."""
    return sizes(circuit) | {
        "blocks": circuit.structure.blocks,
        "smooth": bool(is_smooth(circuit)),
        "decomposable": bool(is_decomposable(circuit)),
        "structured_decomposable": bool(is_structured_decomposable(circuit)),
        "deterministic": bool(is_deterministic(circuit)),
        "columns": describe_columns(circuit.columns),
    }
