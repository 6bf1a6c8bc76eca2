"""The evaluator on 1000 Genomes data."""

import numpy as np
import pytest

import pcgenomes as pg
from pcgenomes.evaluation import privacy
from pcgenomes.evaluation.bits import pack

pytestmark = pytest.mark.full

# Table 4.2 of the thesis for the 805 set: Real, GAN and RBM; and half a unit of the last printed digit.
TABLE = {
    "pca_1_2": ((0.0010, 0.0040, 0.0089), 5e-5),
    "pca_3_4": ((0.0015, 0.0175, 0.0045), 5e-5),
    # The sixth and seventh eigenvalues nearly tie. Randomised PCA gives the RBM 0.0016 to 0.0019; ours is exact.
    "pca_5_6": ((0.0013, 0.0043, 0.0017), 2.5e-4),
    "within": ((0.98, 4.96, 6.96), 5e-3),
    "between": ((0.49, 2.34, 3.28), 5e-3),
    "ld_thesis": ((0.99, 0.95, 0.98), 5e-3),
}


@pytest.mark.filterwarnings("ignore:.*no positions")
def test_table_4_2_is_reproduced(real_data):
    folder = real_data / "genomes/805"
    train, test = (np.loadtxt(folder / f"{name}.csv.gz", np.int8, delimiter=",") for name in ("train", "test"))
    sets = [next(folder.glob(f"*_{name}_AG_*")) for name in ("GAN", "RBM")]
    values = pg.evaluate(sets, pg.cohort_from(train), pg.cohort_from(test)).values
    columns = [values["real"], *values["sets"]]
    for key, (printed, tolerance) in TABLE.items():
        assert [column[key] for column in columns] == pytest.approx(printed, abs=tolerance), key
    assert [column["ld"] for column in columns] == pytest.approx([0.983, 0.913, 0.967], abs=5e-4)


@pytest.mark.parametrize(
    "source, sites",
    [
        ("805/805_SNP_1000G_real.hapt.zip", 805),
        ("chr15_10k/chr15_10k.vcf.gz", 10_000),
        ("chr15_10k/chr15_10k.vcf.gz", 1000),
    ],
)
def test_the_verdict_passes_real_people_and_fails_their_copies(real_data, mutated, source, sites):
    rows = pg.open_cohort(real_data / "genomes" / source).haplotypes()[:, :sites].reshape(2504, 2, sites)
    for seed in range(5):
        parts = np.split(np.random.default_rng(seed).permutation(2504), [1500, 2000])
        train, test, others = (rows[part].reshape(-1, sites) for part in parts)
        real = privacy.measure_baseline(pack(train), pack(test))
        copies = [mutated(train[:1000], share) for share in (0, 0.001, 0.01)]
        nearness = [privacy.measure_nearness([(np.arange(len(x)), pack(x))], real) for x in (others, *copies)]
        assert [privacy.judge(near, real)["passed"] for near in nearness] == [True, False, False, False], seed
