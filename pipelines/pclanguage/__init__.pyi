from .drawing import draw as draw
from .finetuning import finetune as finetune
from .models import LanguageModel as LanguageModel
from .models import load_language_model as load_language_model
from .samples import Samples as Samples
from .samples import open_samples as open_samples
from .sampling import sample as sample
from .texts import read_prompts as read_prompts
