"""A guidance step and 1,000 tables, against Ctrl-G's method; and what guidance adds to the language model's time.

    python -m benchmarks.language.guidance step --lm openai-community/gpt2
    python -m benchmarks.language.guidance tables RUN CONCEPTS
    python -m benchmarks.language.guidance overhead RUN CONCEPTS --beams 16 --dtype float32

CONCEPTS has a set of words on each line, as CommonGen's training file has. `step` with no --lm needs no download.
On a CPU, everything runs on one thread and is timed by the process's own clock.
"""

import argparse
import random
import string
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch

import pccore as pc
import pclanguage as pl
from benchmarks.language.ctrlg_guidance import Baseline, keyword_automaton
from benchmarks.machine import describe
from benchmarks.tables import SECONDS, SHARE, TIMES, Figure, Row, Table
from pclanguage.constraints.tokens import Vocabulary
from pclanguage.decoding import Decoder
from pclanguage.generation.requests import Settings
from pclanguage.guidance.guide import Guide
from pclanguage.guidance.guides import Guides
from pclanguage.guidance.hmm import HMM
from pclanguage.texts import read_lines, split_concepts

FORMS = [
    ["catch", "catches", "catching", "caught"],
    ["dog", "dogged", "dogging", "dogs"],
    ["frisbee", "frisbees"],
    ["throw", "threw", "throwing", "thrown", "throws"],
    ["park", "parked", "parking", "parks"],
]
TOKENS, COMPARED, MS = 32, 20, "{:,.1f} ms"


def clock() -> float:
    if not torch.cuda.is_initialized():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def timed(call: Callable[[], object]) -> float:
    began = clock()
    call()
    return clock() - began


def made_up_tokens() -> tuple[list[bytes], int, Callable[[str], list[int]]]:
    """As many as GPT-2 has. Each form is one, but for "frisbee"."""
    draw = random.Random(0)
    pieces = dict.fromkeys(["", *(f" {form}" for forms in FORMS for form in forms if form[0] != "f")])
    pieces |= dict.fromkeys([" fr", "is", "bee", "bees", *string.printable])
    while len(pieces) < 50257:
        space = " " * (draw.random() < 0.66)
        pieces[space + "".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8)))] = None
    listed = list(pieces)

    def encode(text: str) -> list[int]:
        return [listed.index(piece) for piece in ([text] if text in pieces else [" fr", "is", text[5:]])]

    return [piece.encode() for piece in listed], 0, encode


def step(options: argparse.Namespace) -> Table:
    device, size = pc.usable_device(options.device), options.states
    lm = options.lm and pl.load_language_model(options.lm, device="cpu")
    spelt, eos, encode = (lm.token_bytes, lm.eos, lm.encode) if lm else made_up_tokens()
    torch.manual_seed(0)
    initial, transitions, log_emissions = (
        (2 * torch.randn(rows, columns, device=device)).log_softmax(1)
        for rows, columns in ((1, size), (size, size), (size, len(spelt)))
    )
    transitions, vocabulary = transitions.exp(), Vocabulary(spelt, eos)
    hmm = HMM(initial[0].exp(), transitions, log_emissions.exp().T, vocabulary)
    log_probs = (3 * torch.randn(options.beams, len(spelt), device=device)).log_softmax(1)
    found: list[Row] = []
    for count in (3, 5):
        theirs = keyword_automaton(
            [[tuple(encode(f" {form}")) for form in forms] for forms in FORMS[:count]], len(spelt)
        )
        baseline, twin = Baseline(transitions, log_emissions, theirs, TOKENS), Guide(hmm, theirs, TOKENS, 0, 0, 2**40)
        guide = Guides(vocabulary, hmm, device, 64).get(pl.keywords(FORMS[:count], inflect=False), TOKENS)
        words = torch.tensor([encode(f" {form}")[0] for forms in FORMS for form in forms] * 99, device=device)
        first = words[: options.beams]
        rows, same = (own.advance(own.start(), torch.zeros_like(first), first) for own in (guide, twin))
        calls = [
            partial(baseline.scores, same.beliefs.log(), same.states, same.left, log_probs),
            partial(guide.scores, rows, log_probs),
            partial(guide.scores, rows, log_probs, None, Settings(beams=options.beams).shortlist),
        ]
        torch.testing.assert_close(twin.scores(same, log_probs), calls[0](), rtol=0, atol=1e-3)
        rounds = [[timed(call) for call in calls] for _ in range(3)]
        slow, exact, default = (1e3 * min(times) for times in zip(*rounds, strict=True))
        found.append(
            {
                "Keywords": count,
                "States: ours, Ctrl-G's": f"{len(guide.moves) - 2:,}, {len(theirs.moves) - 2:,}",
                "Plain torch": Figure(slow, MS),
                "Exact": Figure(exact, MS),
                "Default": Figure(default, MS),
                "Exact is faster by": Figure(slow / exact, TIMES, must=10),
                "Default is faster by": Figure(slow / default, TIMES),
            }
        )
    note = f"{size:,} hidden states and {options.beams} beams. On Ctrl-G's automaton the exact scores equal its own."
    return Table("A guidance step", note, found)


def concept_sets(path: str, count: int) -> list[list[str]]:
    """Distinct sets: half of three words, and a quarter each of four and five, as in CommonGen's dev set."""
    sets = sorted({tuple(sorted(split_concepts(line))) for line in read_lines(path).values()})
    random.Random(0).shuffle(sets)
    by_size = {size: iter([list(words) for words in sets if len(words) == size]) for size in (3, 4, 5)}
    return [next(by_size[(3, 4, 3, 5)[place % 4]]) for place in range(count)]


def tables(options: argparse.Namespace) -> Table:
    run = pl.load_run(options.run, options.device)
    generator, sets = pl.Generator(run, device=options.device), concept_sets(options.concepts, options.count)
    transitions, log_emissions = (part.to(generator.device) for part in (run.transitions, run.emissions.T.log()))
    log_emissions = log_emissions.contiguous()

    def ours(words: list[str], exact: bool) -> float:
        start = generator.start(pl.Request(pl.keywords(words)), Settings(exact=exact))
        return float(start.guide.log_probability(start.rows))

    def theirs(words: list[str]) -> None:
        forms = [[tuple(generator.lm.encode(f" {form}")) for form in pl.inflections(word)] for word in words]
        Baseline(transitions, log_emissions, keyword_automaton(forms, generator.lm.vocabulary), TOKENS)

    ours(["warm", "up"], False)
    total, few = sum(timed(partial(ours, words, False)) for words in sets[COMPARED:]), sets[:COMPARED]
    times = {"Default": partial(ours, exact=False), "Exact": partial(ours, exact=True), "Plain torch": theirs}
    seconds = {name: sum(timed(partial(make, words)) for words in few) for name, make in times.items()}
    errors = [abs(ours(words, False) - ours(words, True)) for words in few]
    row: Row = {f"{len(sets):,} constraints": Figure(total + seconds["Default"], SECONDS)}
    row |= {name: Figure(1e3 * own / len(few), MS) for name, own in seconds.items()}
    note = (
        f"From the words to P(constraint), with {run.states:,} hidden states. The times for each are means over "
        f"{len(few)}, and Exact reuses the automata over bytes. The default's log P(constraint) is off by "
        f"{sum(errors) / len(few):.3f} on average, and by {max(errors):.3f} at most."
    )
    return Table("Distinct constraints", note, [row])


def overhead(options: argparse.Namespace) -> Table:
    generator = pl.Generator(options.run, options.lm, device=options.device, dtype=options.dtype)
    generator.generate([pl.keywords(["warm", "up"])], beams=2)
    sets, texts, spent = concept_sets(options.concepts, options.count), {}, [0.0]

    def counted(method: Callable) -> Callable:
        def call(*arguments: object) -> object:
            began, found = clock(), method(*arguments)
            spent[0] += clock() - began
            return found

        return call

    methods = {name: counted(getattr(Decoder, name)) for name in ("start", "step", "select")}
    ways = {"default": {}, "none": {"guidance": "none"}} | ({"exact": {"exact": True}} if options.exact else {})
    found: list[Row] = []
    for name, settings in ways.items():
        spent[0], began = 0.0, clock()
        with mock.patch.multiple(Decoder, **methods):
            answers = generator.generate(map(pl.keywords, sets), beams=options.beams, **settings)
        model, rest = 1e3 * spent[0] / len(sets), 1e3 * (clock() - began - spent[0]) / len(sets)
        texts[name] = [answer.text for answer in answers]
        found.append(
            {
                "Guidance": name,
                "Language model": Figure(model, MS),
                "All the rest": Figure(rest, MS),
                "Share": Figure(rest / model, SHARE, goal=0.25 if name == "default" else None, under=True),
                "Texts as the default's": sum(map(str.__eq__, texts[name], texts["default"])),
            }
        )
    note = (
        f"For each of {len(sets)} distinct requests, with {options.beams} beams and {generator.guides.hmm.states:,} "
        "hidden states. The rest includes automata, tables, the search itself and the check."
    )
    return Table("Beside the language model", note, found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["step", "tables", "overhead"])
    for name in ("run", "concepts"):
        parser.add_argument(name, nargs="?")
    for name in ("--lm", "--device", "--dtype"):
        parser.add_argument(name)
    for name, default in {"--states": 1024, "--beams": 16, "--count": None}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--exact", action="store_true", help="overhead: compare with exact guidance too")
    options = parser.parse_args()
    if options.part != "step" and not options.concepts:
        parser.error(f"{options.part} needs RUN and CONCEPTS")
    options.count = options.count or (1000 if options.part == "tables" else 32)
    torch.set_num_threads(1)
    print(describe().markdown())
    print({"step": step, "tables": tables, "overhead": overhead}[options.part](options).markdown())


if __name__ == "__main__":
    main()
