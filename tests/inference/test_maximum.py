import naive
import numpy as np
import pytest
from cases import COUNTS, NAMES, case, close

import pccore as pc


@pytest.mark.parametrize("name", NAMES)
def test_most_probable(name, backend):
    c = case(name)
    rows = c.rows.copy()
    for variable in [v for v, size in enumerate(c.sizes) if size is None]:
        rows[:, variable] = np.nan_to_num(rows[:, variable])
    rows = rows[naive.log_prob(c.circuit, rows) > -np.inf]
    filled, source = naive.completions(c.circuit, rows[:65])
    tops = naive.unit_logs(c.circuit, filled, maximize=True)[-1]
    best = np.array([tops[source == row].max() for row in range(source.max() + 1)])
    for count in COUNTS[:-1]:
        found = pc.most_probable(c.circuit, rows[:count])
        made = found.rows.double().numpy()
        assert found.exact == name.startswith(("deterministic", "input", "gaussian"))
        assert ((made == rows[:count]) | np.isnan(rows[:count])).all()
        close(found.log_prob, naive.log_prob(c.circuit, made))
        close(naive.unit_logs(c.circuit, made, maximize=True)[-1], best[:count])
    if found.exact:
        close(found.log_prob, naive.Enumeration(c.circuit, rows[:65]).best)


def test_a_missing_continuous_value_counts_at_its_peak():
    gaussians = pc.inputs(1, pc.Gaussian(), mean=[-1, 4], variance=[1, 0.01])
    found = pc.most_probable(pc.build(pc.sum(pc.product(pc.inputs(0, pc.Indicator()), gaussians), weights=[0.8, 0.2])))
    assert found.exact
    close(found.rows, [[1, 4]])


def test_impossible_evidence_is_named():
    circuit = pc.build(pc.product(pc.inputs(0, pc.Bernoulli(), p=1), pc.inputs(1, pc.Bernoulli())))
    with pytest.raises(pc.InputError, match="row 2 has probability zero"):
        pc.most_probable(circuit, [[1, -1], [0, -1]])
