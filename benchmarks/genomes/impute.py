"""`pccore genomes impute` beside Beagle and Minimac4: `python -m benchmarks.genomes.impute`.

It needs Debian's beagle, minimac4 and bcftools. Every time is a whole command, which runs without a network.
"""

import argparse
import io
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pcgenomes as pg
from benchmarks.genomes import tenk
from benchmarks.genomes.accuracy import BINS, pooled_r2, sites_by_bin
from benchmarks.machine import describe
from benchmarks.processes import run
from benchmarks.tables import SECONDS, TIMES, Figure, Row, Table
from benchmarks.timing import seconds_of

OFFLINE = "unshare", "--map-root-user", "--net"
JARS = Path("/usr/share/beagle")
MUST = 0.10, 0.33, 0.53, 0.78, 0.96
OURS, BEAGLE = "pccore", "Beagle"
Command = list[str | Path]


def commands(scratch: Path, model: Path, target: Path, threads: int) -> dict[str, Command]:
    """Each writes out.vcf.gz. The panels are made first, and are not timed."""
    panel, artificial, out = scratch / "panel.vcf.gz", scratch / "artificial.vcf.gz", scratch / "out.vcf.gz"
    pg.export(scratch / "train.vcz", panel)
    run([*tenk.GENOMES, "simulate", model, "--people", "2003", "--seed", "0", "--out", artificial])
    for packer, packed in (
        (["java", "-jar", JARS / "bref3.jar"], scratch / "panel.bref3"),
        (["minimac4", "--compress-reference"], scratch / "panel.msav"),
    ):
        run([*OFFLINE, "sh", "-c", '"$@" > "$0"', packed, *packer, panel])
    beagle: Command = ["java", "-Xmx3g", "-jar", JARS / "beagle.jar", f"gt={target}", f"out={scratch / 'out'}"]
    beagle += ["ap=true", "seed=1", f"nthreads={threads}"]
    minimac: Command = ["-f", "GT,HDS,DS", "-O", "vcf.gz", "-t", str(threads), "-o", out]
    return {
        OURS: [*tenk.GENOMES, "impute", model, target, "--out", out, "--force", "--threads", str(threads)],
        BEAGLE: [*beagle, f"ref={panel}"],
        "Beagle, panel in bref3": [*beagle, f"ref={scratch / 'panel.bref3'}"],
        "Minimac4": ["minimac4", scratch / "panel.msav", target, *minimac],
        "Beagle, 2,003 AGs as its panel": [*beagle, f"ref={artificial}"],
    }


def dosages(path: Path, test: pg.Cohort, hidden: np.ndarray) -> np.ndarray:
    """[person, hidden site], as bcftools reads them."""
    query: Command = ["bcftools", "query", "-s", ",".join(test.samples), "-f", r"%CHROM:%POS:%REF:%ALT[ %DS]\n", path]
    lines = dict(line.split(" ", 1) for line in run(query).splitlines())
    return np.loadtxt(io.StringIO("\n".join(lines[test.sites.label(site)] for site in hidden))).T


def compare(scratch: Path, model: Path | None, threads: int, repeats: int) -> Table:
    (train, test), target = tenk.split(scratch), tenk.folder() / "imputation" / "target.vcf.gz"
    hidden = np.flatnonzero(pg.open_cohort(target).sites.find(test.sites) < 0)
    frequencies = train.haplotypes(sites=hidden).mean(axis=0)
    truth = test.haplotypes(sites=hidden).reshape(len(test.samples), 2, -1).sum(axis=1)
    tools = commands(scratch, model or tenk.trained(scratch / "train.vcz"), target, threads)
    scores, times = {}, {name: [] for name in tools}
    for name, command in tools.items():  # This run also warms the caches.
        run([*OFFLINE, *command], threads=threads)
        scores[name] = pooled_r2(dosages(scratch / "out.vcf.gz", test, hidden), truth, frequencies)
    for name, command in list(tools.items())[:-1] * repeats:
        times[name].append(seconds_of(lambda command=command: run([*OFFLINE, *command], threads=threads)))

    counts = [int(chosen.sum()) for chosen in sites_by_bin(frequencies)]
    rows: list[Row] = [{"MAF": "Sites"} | dict(zip(BINS, map(Figure, counts), strict=True))]
    for name in tools:
        bounds = zip(MUST, scores[BEAGLE], strict=True) if name == OURS else [()] * len(BINS)
        figures = (Figure(score, "{:.3f}", *bound) for score, bound in zip(scores[name], bounds, strict=True))
        rows.append({"MAF": name} | dict(zip(BINS, figures, strict=True)))
        if times[name]:
            seconds = statistics.median(times[name])
            speed = statistics.median(times[BEAGLE]) / seconds
            rows[-1] |= {
                "Time": Figure(seconds, SECONDS),
                "Speed": Figure(speed, TIMES, goal=2 if name == OURS else None),
            }
    note = (
        f"Pooled r^2 at {sum(counts):,} hidden sites of {len(test.samples)} people, with {len(train.samples):,} others "
        f"as the panel or the training set. Threads: {threads}. Times are medians of {repeats} runs in turn."
    )
    return Table("Imputation", note, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", type=Path, help="a model of the training people; by default, one is trained")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(describe().markdown())
    with TemporaryDirectory() as name:
        print(compare(Path(name), options.run and options.run.absolute(), options.threads, options.repeats).markdown())


if __name__ == "__main__":
    main()
