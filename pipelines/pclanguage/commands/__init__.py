"""`pccore language`. Importing it loads nothing heavy, so that help is quick."""

from pccore.cli import command, command_group
from pclanguage.commands.distill import distill, export, import_checkpoint, score
from pclanguage.commands.evaluate import evaluate
from pclanguage.commands.finetune import finetune
from pclanguage.commands.generate import generate
from pclanguage.commands.sample import sample

HELP = """Distil a language model into an HMM, and generate text that always meets its constraints.

\b
Example:
  pccore language sample --lm distilbert/distilgpt2 --count 20000 --out runs/samples
  pccore language distill runs/samples --states 256 --out runs/hmm
  pccore language generate runs/hmm --keywords dog,catch,frisbee
"""

app = command_group(HELP)
command(app)(finetune)
command(app)(sample)
command(app)(distill)
command(app)(generate)
command(app)(evaluate)
command(app)(score)
command(app, "import")(import_checkpoint)
command(app)(export)
