"""Guidance as Ctrl-G does it, in plain torch: the baseline of `benchmarks.language.guidance`.

Its automaton is over token ids, with one tokenisation of each form and no word boundaries, so it is the smaller.
Each edge has a mask over the vocabulary, everything is kept as logs, and a step scores the vocabulary for every state.
"""

import numpy as np
import torch
from torch import Tensor

from pclanguage.constraints.automata import Automaton, minimised
from pclanguage.constraints.tokens import TokenAutomaton


def keyword_automaton(clauses: list[list[tuple[int, ...]]], vocabulary: int) -> TokenAutomaton:
    """A state is the clauses still unmet, and the tokens of a form that has begun."""
    named = sorted({token for forms in clauses for form in forms for token in form})
    states, moves = [(frozenset(range(len(clauses))), ())], []
    for unmet, begun in states:
        moves.append([])
        for token in [-1, *named]:
            read = (*begun, token)
            left = frozenset(c for c in unmet if not any(read[-len(form) :] == form for form in clauses[c]))
            starts = {form[:end] for clause in left for form in clauses[clause] for end in range(len(form))}
            state = left, next((read[cut:] for cut in range(len(read)) if read[cut:] in starts), ())
            states += [state] * (state not in states)
            moves[-1].append(states.index(state))
    classes = np.zeros(vocabulary, dtype=np.int64)
    classes[named] = 1 + np.arange(len(named))
    small = minimised(Automaton(classes, np.array(moves), np.array([not unmet for unmet, _ in states])))
    ends = np.repeat([[len(small)], [len(small) + 1]], small.moves.shape[1], axis=1)
    return TokenAutomaton(small.classes, np.vstack([small.moves, ends]), np.r_[small.accepting, False, True], 0)


def log_matmul(left: Tensor, right: Tensor) -> Tensor:
    first, second = left.amax(-1, keepdim=True), right.amax(-2, keepdim=True)
    return ((left - first).exp() @ (right - second).exp()).log_().add_(first).add_(second)


class Baseline:
    def __init__(self, transitions: Tensor, log_emissions: Tensor, automaton: TokenAutomaton, max_tokens: int) -> None:
        """`log_emissions` is [state, token]."""
        self.log_emissions, device = log_emissions, transitions.device
        moves = torch.as_tensor(automaton.moves[:-2, automaton.classes], device=device)
        edges = [(source, target) for source, row in enumerate(automaton.moves[:-2]) for target in set(row.tolist())]
        self.tokens = torch.stack([moves[source] == target for source, target in edges]).float()
        ends = torch.nn.functional.one_hot(torch.tensor(edges, device=device), len(moves)).float()
        self.leaving, self.entering, targets = ends[:, 0].T, ends[:, 1].T, ends[:, 1].argmax(1)
        masses = (self.tokens @ log_emissions.exp().T).log()
        accepting = torch.as_tensor(automaton.accepting[:-2], device=device)
        self.table = [torch.where(accepting, 0, -1e30)[:, None].expand(-1, len(transitions))]
        for _ in range(max_tokens - 1):
            terms = masses + self.table[-1][targets]
            peak = terms.amax(0, keepdim=True)
            sums = (self.leaving @ (terms - peak).exp()).log().clamp(min=-1e30) + peak
            peak = sums.amax(1, keepdim=True)
            self.table.append(((sums - peak).exp() @ transitions.T).log() + peak)

    def scores(self, log_beliefs: Tensor, states: Tensor, left: int, log_probs: Tensor) -> Tensor:
        both = log_beliefs[:, None] + self.table[left - 1]
        joint = log_matmul(both.flatten(0, 1), self.log_emissions).unflatten(0, both.shape[:2])
        mask = (self.leaving[states][:, None] * self.entering) @ self.tokens
        joint = joint.masked_fill_(mask == 0, -1e30).logsumexp(1)
        return (log_probs + joint - log_matmul(log_beliefs, self.log_emissions)).log_softmax(1)
