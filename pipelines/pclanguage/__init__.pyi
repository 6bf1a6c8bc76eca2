from .finetuning import finetune as finetune
from .models import LanguageModel as LanguageModel
from .models import load_language_model as load_language_model
