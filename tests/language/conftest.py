"""A tiny random GPT-2 with a byte-level tokenizer of its own, whose ids are unlike GPT-2's."""

import pytest

TINY_TEXT = [
    "A dog catches a frisbee in the park.",
    "The cat sat on the mat and looked at the dogs.",
    "A man is driving a car through the snow.",
    "Two kids danced in the room, and it was snowing.",
    "The player stood in the field looking at the catfish.",
]


def save_tiny_model(folder, *, vocabulary=330, seed=0, texts=TINY_TEXT):
    """BOS is 1 and EOS is 2. A text ends after about ten tokens."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<pad>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator([f" {text}" for text in texts], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    sizes = {"vocab_size": len(tokenizer), "n_positions": 128, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, initializer_range=0.2)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.GPT2LMHeadModel(config)
        # The last hidden vector's first entry is 1, so the embeddings' first column is a bias on the logits.
        model.transformer.ln_f.weight[0], model.transformer.ln_f.bias[0] = 0, 1
        model.transformer.wte.weight[2] = 0
        model.transformer.wte.weight[2, 0] = 4.2
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def make_tiny_model():
    return save_tiny_model


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def tiny_lm(tiny_folder):
    from pclanguage.models import load_language_model

    return load_language_model(tiny_folder, device="cpu")
