"""The structural properties that depend on scopes alone."""

from collections.abc import Iterable

import numpy as np

from pccore.circuit.circuit import Circuit
from pccore.circuit.structure import Kind, Structure
from pccore.errors import InputError


def scopes(structure: Structure) -> list[int]:
    """Each block's variables, as the bits of an integer."""
    found: list[int] = []
    for block, variable in enumerate(structure.variable.tolist()):
        scope = 1 << variable if variable >= 0 else 0
        for child in structure.children(block).tolist():
            scope = scope | found[child] if scope else found[child]
        found.append(scope)
    return found


def is_smooth(circuit: Circuit) -> bool:
    """Whether the children of each sum have the same variables."""
    structure = circuit.structure
    if structure.tractable:
        return True
    scope = scopes(structure)
    return all(scope[c] == scope[b] for b in _of_kind(structure, Kind.SUM) for c in structure.children(b))


def is_decomposable(circuit: Circuit) -> bool:
    """Whether the children of each product share no variable."""
    structure = circuit.structure
    if structure.tractable:
        return True
    counts = np.array([scope.bit_count() for scope in scopes(structure)])
    return all(counts[structure.children(b)].sum() == counts[b] for b in _of_kind(structure, Kind.PRODUCT))


def is_structured_decomposable(circuit: Circuit) -> bool:
    """Whether the circuit is smooth and decomposable, and all its products follow one tree of variables."""
    return circuit.structure.tractable and _nested(scopes(circuit.structure), circuit.variables)


def are_compatible(first: Circuit, second: Circuit) -> bool:
    """Whether both are smooth and decomposable, and split the variables that they share in the same way."""
    if not (first.structure.tractable and second.structure.tractable):
        return False
    variables = min(first.variables, second.variables)
    ours, theirs = ({scope & ((1 << variables) - 1) for scope in scopes(c.structure)} for c in (first, second))
    return _nested(ours | theirs, variables) or all(a & b in (0, a, b) for a in ours for b in theirs)


def require_tractable(circuit: Circuit, purpose: str) -> None:
    if not circuit.structure.tractable:
        fault = (
            "a product's children share a variable" if is_smooth(circuit) else "a sum's children differ in variables"
        )
        raise InputError(f"{purpose} needs a smooth and decomposable circuit, but in this one {fault}.")


def _nested(sets: Iterable[int], variables: int) -> bool:
    """Whether any two of the sets are disjoint, or one holds the other."""
    smallest = np.zeros(variables, np.int32)
    for number, scope in enumerate(sorted({s for s in sets if s.bit_count() > 1}, key=int.bit_count, reverse=True), 1):
        packed = np.frombuffer(scope.to_bytes(variables // 8 + 1, "little"), np.uint8)
        members = np.unpackbits(packed, count=variables, bitorder="little").view(bool)
        if np.ptp(smallest[members]):
            return False
        smallest[members] = number
    return True


def _of_kind(structure: Structure, kind: Kind) -> list[int]:
    return np.flatnonzero(structure.kind == kind).tolist()
