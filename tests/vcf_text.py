"""Small VCFs for the tests, and a naive reader to check the fast one against."""

import re
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[1] / "datasets" / "genomes"


def vcf(records, samples="A B C"):
    """Each record is `CHROM POS REF ALT CALLS...`. FILTER=x and FORMAT=x may stand among the calls."""
    contigs = dict.fromkeys(record.split()[0] for record in records)
    lines = [
        "##fileformat=VCFv4.3",
        *(f"##contig=<ID={contig},length=20000000>" for contig in contigs),
        '##FILTER=<ID=q10,Description="Poor">',
        '##INFO=<ID=END,Number=1,Type=Integer,Description="End">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        *(f'##FORMAT=<ID={key},Number=1,Type=Integer,Description="{key}">' for key in ("DP", "PS")),
        "\t".join(f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {samples}".split()),
    ]
    for record in records:
        contig, position, ref, alt, *rest = record.split()
        named = {"FILTER": "PASS", "FORMAT": "GT"} | dict(word.split("=") for word in rest if "=" in word)
        calls = [word for word in rest if "=" not in word]
        lines.append("\t".join([contig, position, ".", ref, alt, ".", named["FILTER"], ".", named["FORMAT"], *calls]))
    return "\n".join(lines) + "\n"


def random_vcf(seed, records=120, people=7):
    """Two contigs of every kind of record and call."""
    random, lines = np.random.default_rng(seed), []
    for number, position in enumerate(np.cumsum(random.integers(0, 3, records) * 50_000) + 1):
        alts = [["C"], ["C"], ["G", "AT"], ["<DEL>", "C"], ["C" * n for n in range(1, 13)]][random.integers(5)]
        deep, calls = random.random() < 0.3, []
        for _ in range(people):
            alleles = [
                random.choice([".", *map(str, range(len(alts) + 1))]) for _ in range(random.choice([1, 2, 2, 2]))
            ]
            calls.append(random.choice(list("||/")).join(alleles) + ":17" * deep)
        extras = "FORMAT=GT:DP " * deep + "FILTER=q10 " * (random.random() < 0.1)
        lines.append(f"chr{1 + 2 * number // records} {position} A {','.join(alts)} {extras}{' '.join(calls)}")
    return vcf(lines, " ".join(f"P{person}" for person in range(people)))


def naive_calls(text):
    """For each usable site of a VCF, in order, its label and its calls as text."""
    found = {}
    for line in text.splitlines():
        if not line.strip() or line.startswith(("#", "<")):
            continue
        contig, position, _, ref, alts, _, filters, _, keys, *columns = line.split("\t")
        for number, alt in enumerate(alts.upper().split(","), 1):
            usable = all(re.fullmatch("[ACGTN]+", allele) for allele in (ref.upper(), alt)) and alt != ref.upper()
            if usable and filters in ("PASS", ".") and keys.split(":")[0] == "GT":
                calls = [column.partition(":")[0] for column in columns]
                recoded = {call: _recoded(call, number) for call in set(calls)}
                found.setdefault(f"{contig}:{int(position)}:{ref.upper()}:{alt}", [recoded[call] for call in calls])
    return list(found.items())


def calls_as_text(cohort):
    """What `naive_calls` gives, from a cohort."""
    genotypes, phased, sets = cohort.calls()
    phased = phased if sets is None else phased | (sets >= 0)
    spelled = [[[a + (mark + b if b else "") for mark in "/|"] for b in ("0", "1", "", ".")] for a in "01."]
    texts = np.array(spelled, dtype=object)[genotypes[..., 0], genotypes[..., 1], phased.astype(int)]
    return [(cohort.sites.label(site), calls) for site, calls in enumerate(texts.tolist())]


def _recoded(call, allele):
    return re.sub(r"\d+", lambda number: str(int(int(number[0]) == allele)), call)
