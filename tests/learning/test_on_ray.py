import subprocess
import sys

import numpy as np
from tables import clustered

SCRIPT = """
import sys
import numpy as np
import torch
import pccore as pc


class Poisson(pc.Leaf):
    names = ("rate",)

    def log_prob(self, parameters, x):
        return x * parameters[0].log() - parameters[0] - torch.lgamma(x + 1)

    def statistics(self, x):
        return x[None]

    def estimate(self, parameters, means):
        return means.clamp(min=1e-3)


def surprise(circuit, data):
    return pc.edge_flows(circuit, data) * circuit.weights.sqrt()


x = np.load("rows.npy")
counts = np.random.default_rng(0).poisson(1 + 9 * x[:, :2])
rows = pc.dataset(np.hstack([counts, x]), leaves={0: Poisson(), 1: Poisson()})
train, test, scores = rows.shard(0, 1500), rows.shard(1500, None), []
start = pc.hclt(train, 6)
for workers in (1, 2, 3):
    circuit = pc.fit(start, train, epochs=4, rounds=1, fraction=0.5, importance=surprise, workers=workers)
    assert circuit.units > start.units
    pc.save(circuit, "model.safetensors")
    scores.append(pc.log_prob(pc.load("model.safetensors", leaves=[Poisson]), test).numpy())
np.save("scores.npy", [pc.log_prob(start, test).numpy(), *scores])
"""


def test_a_scripts_own_leaf_and_importance_give_one_model_on_any_number_of_workers(tmp_path):
    np.save(tmp_path / "rows.npy", clustered(2000))
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=300)
    before, one, *more = np.load(tmp_path / "scores.npy")
    assert one.mean() > before.mean() + 1
    np.testing.assert_allclose(more, [one, one], rtol=1e-5)
