import numpy as np
from cases import COUNTS, case, close, every_case

import pccore as pc


@every_case
def test_posteriors(name, backend):
    c = case(name)
    expected = c.truth.posteriors()
    for count in COUNTS:
        close(pc.posteriors(c.circuit, c.rows[:count]), expected[:count])
    close(pc.posteriors(c.circuit), c.prior.posteriors())


@every_case
def test_posteriors_under_soft_evidence(name, backend):
    c = case(name)
    close(pc.posteriors(c.circuit, c.rows[:65], soft=c.soft), c.soft_truth.posteriors())


@every_case
def test_moments(name, backend):
    c = case(name)
    table = c.truth.posteriors()
    values = np.arange(table.shape[2])
    mean, square = table @ values, table @ values**2
    for variable in [v for v, size in enumerate(c.sizes) if size is None]:
        blocks = [block for block in c.circuit.blocks if block.kind == "input" and block.variable == variable]
        flow, x = np.hstack([c.flows.units[:, block.units] for block in blocks]), c.rows[:, variable]
        means, variances = (np.hstack([block.parameters[key] for block in blocks]) for key in ("mean", "variance"))
        mean[:, variable] = np.where(np.isnan(x), flow @ means, x)
        square[:, variable] = np.where(np.isnan(x), flow @ (variances + means**2), x**2)
    mean[~c.truth.possible] = np.nan
    for count in COUNTS:
        found = pc.posterior_moments(c.circuit, c.rows[:count])
        close(found.mean, mean[:count])
        close(found.variance, (square - mean**2)[:count])


def test_variables_come_in_the_order_asked():
    c = case("discrete")
    close(pc.posteriors(c.circuit, c.rows, [3, 0, 3]), c.truth.posteriors()[:, [3, 0, 3], :3])
    close(pc.posterior_moments(c.circuit, c.rows, [4, 0]).mean, c.truth.posteriors()[:, [4, 0], 1])
    assert pc.posteriors(c.circuit, c.rows, []).shape[:2] == (200, 0)


def test_numeric_labels_are_the_values_of_moments_and_samples():
    columns = [pc.Column(pc.Bernoulli(), "year", (2000, 2010))]
    circuit = pc.build(pc.inputs(0, pc.Bernoulli(), p=0.75), columns)
    moments = pc.posterior_moments(circuit, {"year": [None, 2000]}, "year")
    close(moments.mean, [[2007.5], [2000]], 1e-9)
    close(moments.variance, [[18.75], [0]])
    assert set(pc.sample(circuit, 50, seed=0).flatten().tolist()) == {2000, 2010}
    assert pc.most_probable(circuit).rows.tolist() == [[2010]]
