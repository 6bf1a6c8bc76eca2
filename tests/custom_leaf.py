"""A leaf family as a user would write it, with only the required methods."""

import torch

import pccore as pc


class Exponential(pc.Leaf):
    names = ("rate",)

    def __init__(self, max_rate=1e6):
        self.max_rate = max_rate

    def log_prob(self, parameters, x):
        return torch.where(x >= 0, parameters[0].log() - parameters[0] * x, -torch.inf)

    def statistics(self, x):
        return x[None]

    def estimate(self, parameters, means):
        return (1 / means).clamp(max=self.max_rate)
