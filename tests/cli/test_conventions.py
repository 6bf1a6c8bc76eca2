import io
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import pccore as pc
from pccore.cli import progress_bar

COMMANDS = "import", "train", "score", "sample", "prune", "query", "info", "plot"

PLUGIN = """
import pccore as pc
from pccore.cli import Result, command, command_group, note, options

group = command_group("Commands for tables.")

@command(group)
def count(data: options.Data) -> Result:
    note("Counting.")
    return Result({"rows": len(pc.dataset(data))})
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(pccore, name):
    outcome = pccore(f"{name} --help")
    assert outcome.status == 0 and f"Example:\n    pccore {name} " in outcome.out


def test_help_loads_no_heavy_library():
    script = "import sys; from pccore.cli import main; main(['--help']); main(['train', '-h']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert "typer" in loaded and not {"torch", "numba", "numpy", "pyarrow", "ray", "zarr", "matplotlib"} & set(loaded)


def test_version(pccore):
    assert pccore("--version")[:2] == (0, f"pccore {version('pccore')}\n")


def test_the_command_line_wins_over_the_config(pccore):
    settings = 'out = "run"\nmodel = "hmm"\ntied = true\nstates = 5\nepochs = 1\nbatch_size = 600\ndrop = "population"'
    Path("run.toml").write_text(settings)
    found = pccore.json("train train.csv --config run.toml --states 2")
    recorded = pc.RunFolder("run").read_options()
    assert (found["variables"], found["edges"], found["epochs"]) == (48, 2 * 2 + 2, 1)
    assert (recorded["model"], recorded["states"], recorded["tied"]) == ("hmm", 2, True)


def test_names_are_neither_markup_nor_terminal_codes(pccore):
    Path("odd.csv").write_text("[/bold],$\\x{$\n" + "[red]a,\x1b[2J\n:smile:,b\n" * 5)
    outcome = pccore("train odd.csv --header --out run --model clt")
    assert all(text in outcome.err for text in ("[/bold]", "[red]a", ":smile:", r"\x1b[2J"))
    assert "[/x]" in pccore.refusal("info '[/x]'") and "[/x]" in pccore.refusal("info run '[/x]'")
    assert pccore.json("plot run --circuit --out odd.png")["plot"] == "circuit"


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("Reading [/x].csv") as bar:
        bar(1, 4)
    assert "Reading [/x].csv" in terminal.getvalue() and "25%" in terminal.getvalue()


def test_other_packages_add_commands(pccore, monkeypatch, tmp_path):
    Path("table_commands.py").write_text(PLUGIN)
    Path("tables-1.dist-info").mkdir()
    Path("tables-1.dist-info/METADATA").write_text("Name: tables\nVersion: 1\n")
    entries = "[pccore.commands]\ntables = table_commands:group\nbroken = absent_module:group\n"
    Path("tables-1.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    assert pccore("info clt").status == 0 and "table_commands" not in sys.modules
    assert pccore.json("tables count pets.csv") == {"rows": 100, "notes": ["Counting."]}
    assert "absent.csv" in pccore.refusal("tables count absent.csv")
    assert "absent_module" in pccore.refusal("broken anything --at all")
    assert "Commands for tables." in pccore("--help").out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_training_and_the_same_command_goes_on(pccore, monkeypatch, number):
    line, handler = "train train.csv --out run --states 4 --epochs 3", signal.getsignal(number)
    if handler == signal.SIG_IGN:
        pytest.skip("this process ignores the signal, as a background job does")
    with monkeypatch.context() as patch:
        patch.setattr("pccore.cli.train.show_epoch", lambda *_: signal.raise_signal(number))
        outcome = pccore(f"{line} --json")
    assert (outcome.status, outcome.out) == (128 + number, "") and "repeat the command" in outcome.err
    assert signal.getsignal(number) == handler and not Path("run/model.safetensors").exists()
    assert pccore.json(line)["resumed_from_step"] > 0
    assert pc.load("run").parameters.equal(pc.load("hclt").parameters)


@pytest.mark.usefixtures("pccore")
def test_a_terminated_process_leaves_no_partial_file():
    before, line = set(Path().iterdir()), "-m pccore sample hclt --count 1000000000 --out huge.csv.gz --json"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *line.split()], text=True, **pipes) as process:
        first = process.stderr.readline()
        process.terminate()
        out, err = process.communicate()
    assert first.startswith("Sampling rows")
    assert (process.returncode, out, err.splitlines()[-1]) == (143, "", "Stopped by SIGTERM.")
    assert set(Path().iterdir()) == before


def test_the_sample_data_come_from_their_script(pccore):
    Path("again").mkdir()
    subprocess.run([sys.executable, "simulate.py", "again"], check=True)
    made = {path.name: path.read_bytes() for path in Path("again").iterdir()}
    assert made == {path.name: path.read_bytes() for path in Path().glob("*.csv") if path.name != "pets.csv"}
