from pccore.circuit.leaf import Leaf


class Exponential(Leaf):
    names = ("rate",)

    def log_prob(self, parameters, x):
        return parameters[0].log() - parameters[0] * x

    def statistics(self, x):
        return x[None]

    def estimate(self, parameters, means):
        return 1 / means
