"""Tiny vocabularies and HMMs, and guidance by listing every text."""

import numpy as np
import torch

from pclanguage.constraints.tokens import Vocabulary
from pclanguage.guidance.guides import Guides
from pclanguage.guidance.hmm import HMM


def random_hmm(tokens, states=3, seed=0, eos=None):
    """With `eos`, the last state alone emits it, and is absorbing."""
    random = np.random.default_rng(seed)
    initial, transitions = random.dirichlet(np.ones(states)), random.dirichlet(np.ones(states), states)
    emissions = random.dirichlet(np.ones(tokens), states).T
    if eos is not None:
        transitions[-1] = emissions[eos] = np.eye(states)[-1]
        emissions[:, -1] = np.eye(tokens)[eos]
    return initial, transitions, emissions / emissions.sum(0)


def toy_run(lm, states=4):
    from pclanguage.run import distilled_from

    tables = (torch.tensor(array, dtype=torch.float32) for array in random_hmm(lm.vocabulary, states, eos=lm.eos))
    return distilled_from(*tables, eos=lm.eos, language_model=lm.name, fingerprint=lm.fingerprint)


class Toy:
    """EOS is token 1, whatever the list has there."""

    eos = 1

    def __init__(self, tokens, parameters=None, device="cpu", dtype=torch.float32, **options):
        self.spelt = [token.encode() if isinstance(token, str) else token for token in [tokens[0], "", *tokens[1:]]]
        self.parameters = parameters or random_hmm(len(self.spelt))
        self.device, vocabulary = torch.device(device), Vocabulary(self.spelt, self.eos)
        hmm = HMM(*(torch.tensor(array, dtype=dtype, device=device) for array in self.parameters), vocabulary)
        self.guides = Guides(vocabulary, hmm, self.device, **options)

    def ids(self, *pieces):
        return [self.spelt.index(piece.encode()) for piece in pieces]

    def rows(self, guide, texts):
        rows, parents = guide.start(), [0] * len(texts)
        for tokens in zip(*texts, strict=True):
            rows = guide.advance(rows, *(torch.tensor(part, device=self.device) for part in (parents, tokens)))
            parents = list(range(len(texts)))
        return rows

    def next_token(self, guide, *pieces, **options):
        """The chances of each, under a uniform language model."""
        uniform = torch.zeros(1, len(self.spelt), device=self.device).log_softmax(1)
        return guide.scores(self.rows(guide, [self.ids(*pieces)]), uniform, **options)[0].exp().cpu().numpy()

    def listed(self, holds, max_tokens, min_tokens=0):
        """For every sequence of tokens: its probability, and its probability together with the constraint."""
        initial, transitions, emissions = self.parameters
        found = {}

        def visit(tokens, alone, forward):
            if tokens and (tokens[-1] == self.eos or not self.spelt[tokens[-1]]):
                joint = alone * (tokens[-1] == self.eos and len(tokens) > min_tokens and self.passes(holds, tokens))
            elif len(tokens) == max_tokens:
                joint = alone * self.passes(holds, tokens)
            else:
                emitted = forward * emissions
                steps = zip(emitted.sum(1).tolist(), emitted @ transitions, strict=True)
                joint = sum(visit((*tokens, token), *step) for token, step in enumerate(steps))
            found[tokens] = alone, joint
            return joint

        visit((), 1.0, initial)
        return found

    def passes(self, holds, tokens):
        try:
            return bool(holds(b"".join(self.spelt[token] for token in tokens).decode().removeprefix(" ")))
        except UnicodeDecodeError:
            return False
