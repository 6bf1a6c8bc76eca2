"""Which default model suits a cohort."""

import numpy as np

import pccore as pc
from pcgenomes.models.dense import LEAST, Panel, block_chains
from pcgenomes.models.groups import held_out

_PEOPLE, _SITES = 1000, 500


def better_model(panel: Panel, seed: int) -> str:
    """A small, quick version of each is tried on some people and the sites in the middle."""
    first = max(0, (len(panel.contigs) - _SITES) // 2)
    sites, some = slice(first, first + _SITES), held_out(panel.owner, _PEOPLE / (panel.owner.max() + 1), seed)
    rows, owner = panel.haplotypes[some, sites], panel.owner[some]
    held = held_out(owner, 0.2, seed + 1)
    train = pc.dataset(rows[~held], leaves=pc.Bernoulli())
    small = Panel(rows[~held], owner[~held], np.zeros(len(train), int), panel.contigs[sites])
    tried = {
        "blocks": block_chains(small, least=LEAST, epochs=3, stage=lambda _: None, seed=seed, workers=1),
        "ancestry": pc.fit(pc.hclt(train, seed=seed), train, epochs=8, seed=seed, workers=1),
    }
    # A few odd haplotypes can decide a mean, so the majority does.
    gain = pc.log_prob(tried["ancestry"], rows[held]) - pc.log_prob(tried["blocks"], rows[held])
    return "ancestry" if (gain > 0).float().mean() > 0.5 else "blocks"
