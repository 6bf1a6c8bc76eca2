"""`pccore genomes`. Importing it loads nothing heavy, so that help is quick."""

from pccore.cli import command, command_group
from pcgenomes.commands.evaluate import evaluate
from pcgenomes.commands.impute import impute
from pcgenomes.commands.prepare import prepare
from pcgenomes.commands.score import score
from pcgenomes.commands.simulate import simulate
from pcgenomes.commands.train import train

HELP = """Artificial genomes and imputation, from phased cohorts.

\b
Example:
  pccore genomes prepare datasets/genomes/cohort.vcf.gz --out runs/cohort.vcz
  pccore genomes train runs/cohort.vcz --out runs/genomes
  pccore genomes simulate runs/genomes --people 1000 --out runs/artificial.vcf.gz
"""

app = command_group(HELP)
command(app)(prepare)
command(app)(train)
command(app)(score)
command(app)(simulate)
command(app)(evaluate)
command(app)(impute)
