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
from pclanguage.constraints.tokens import Vocabulary
from pclanguage.decoding import Decoder
from pclanguage.generation.requests import SHORTLIST, Settings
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
TOKENS = 32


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
        pieces[" " * (draw.random() < 0.66) + "".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8)))] = (
            None
        )
    listed = list(pieces)

    def encode(text: str) -> list[int]:
        return [listed.index(piece) for piece in ([text] if text in pieces else [" fr", "is", text[5:]])]

    return [piece.encode() for piece in listed], 0, encode


def step(options: argparse.Namespace) -> None:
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
    print("keywords  states: ours, theirs  ms a step: Ctrl-G, exact, default  exact is faster by  largest difference")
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
            partial(guide.scores, rows, log_probs, None, SHORTLIST),
        ]
        difference = (calls[0]() - twin.scores(same, log_probs)).abs().max()
        rounds = [[timed(call) for call in calls] for _ in range(4)]
        slow, exact, default = (1e3 * min(times) for times in zip(*rounds, strict=True))
        sizes = f"{len(guide.moves) - 2:12} {len(theirs.moves) - 2:7}"
        print(
            f"{count:8}  {sizes}  {slow:17.1f} {exact:6.1f} {default:8.2f}  {slow / exact:17.1f}x  {difference:18.1e}"
        )


def concept_sets(path: str, count: int) -> list[list[str]]:
    """Distinct sets: half of three words, and a quarter each of four and five, as in CommonGen's dev set."""
    sets = sorted({tuple(sorted(split_concepts(line))) for line in read_lines(path).values()})
    random.Random(0).shuffle(sets)
    by_size = {size: iter([list(words) for words in sets if len(words) == size]) for size in (3, 4, 5)}
    return [next(by_size[(3, 4, 3, 5)[place % 4]]) for place in range(count)]


def tables(options: argparse.Namespace) -> None:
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
    seconds = [timed(partial(ours, words, False)) for words in sets]
    print(f"{len(sets)} distinct constraints, {run.states} hidden states: {sum(seconds):.1f} s")
    few = sets[:20]
    exact, slow = (sum(timed(partial(make, words)) for words in few) for make in (partial(ours, exact=True), theirs))
    print(f"ms each, on the first {len(few)}: default {1e3 * sum(seconds[:20]) / len(few):.0f}", end=", ")
    print(f"exact {1e3 * exact / len(few):.0f} (its automaton cached), Ctrl-G {1e3 * slow / len(few):.0f}")
    errors = [abs(ours(words, False) - ours(words, True)) for words in few]
    print(f"error of the default's log P(constraint): mean {sum(errors) / len(few):.3f}, largest {max(errors):.3f}")


def overhead(options: argparse.Namespace) -> None:
    generator = pl.Generator(options.run, options.lm, device=options.device, dtype=options.dtype)
    generator.generate([pl.keywords(["warm", "up"])], beams=2)
    sets, texts, spent = concept_sets(options.concepts, options.count), {}, [0.0]

    def counted(method: Callable) -> Callable:
        def call(*arguments: object) -> object:
            began, found = clock(), method(*arguments)
            spent[0] += clock() - began
            return found

        return call

    print(f"ms a request, {options.beams} beams: language model, all the rest, and the rest's share of the model's")
    methods = {name: counted(getattr(Decoder, name)) for name in ("start", "step", "select")}
    for name, settings in {"default": {}, "none": {"guidance": "none"}, "exact": {"exact": True}}.items():
        if name != "exact" or options.exact:
            spent[0], began = 0.0, clock()
            with mock.patch.multiple(Decoder, **methods):
                answers = generator.generate(map(pl.keywords, sets), beams=options.beams, **settings)
            model, rest = 1e3 * spent[0] / len(sets), 1e3 * (clock() - began - spent[0]) / len(sets)
            texts[name] = [answer.text for answer in answers]
            print(f"{name:8} {model:7.0f} {rest:7.0f} {rest / model:7.0%}")
    if options.exact:
        same = sum(one == other for one, other in zip(texts["default"], texts["exact"], strict=True))
        print(f"{same} of {len(sets)} texts are the same under default and exact guidance")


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
    {"step": step, "tables": tables, "overhead": overhead}[options.part](options)


if __name__ == "__main__":
    main()
