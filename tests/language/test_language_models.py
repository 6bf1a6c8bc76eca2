import pickle
import shutil

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

import pccore as pc
import pclanguage as pl
from pclanguage.layers import warn_if_emulated
from pclanguage.models import spellings

SIZES = {"vocab_size": 336, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.3}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**SIZES, **HEADS),
    "capped": lambda: transformers.Gemma2Config(**SIZES, **HEADS, final_logit_softcapping=2.0),
}


@pytest.fixture(params=["gpt2", *CONFIGS])
def folder(request, tiny_folder, tmp_path):
    """The others have more rows than the tokenizer has tokens."""
    if request.param == "gpt2":
        return tiny_folder
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(CONFIGS[request.param]()).save_pretrained(tmp_path)
    for file in tiny_folder.glob("tokenizer*"):
        shutil.copy(file, tmp_path)
    return tmp_path


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 0.2)])
def test_the_decoder_equals_the_plain_model_with_no_cache(folder, device, dtype, error):
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder)
    decoder = pl.load_language_model(folder, device=device, dtype=dtype).decoder()
    rows = [[], [7, 8, 9], [200]]
    logits = decoder.start(rows)
    for parents, tokens in [([2, 0, 0, 1], [10, 11, 12, 13]), ([3, 1], [14, 15]), ([0], [16])]:
        for row, own, hidden in zip(rows, logits.cpu(), decoder.hidden.cpu().float(), strict=True):
            output = plain(torch.tensor([[1, *row]]), output_hidden_states=True)
            torch.testing.assert_close(own.log_softmax(0), output.logits[0, -1].log_softmax(0), atol=error, rtol=0)
            torch.testing.assert_close(hidden, output.hidden_states[-1][0, -1], atol=error, rtol=0)
        rows = [[*rows[parent], token] for parent, token in zip(parents, tokens, strict=True)]
        decoder.select(torch.tensor(parents))
        logits = decoder.step(torch.tensor(tokens))


def test_logits_far_from_zero_keep_their_precision_in_bfloat16(tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, tmp_path, dirs_exist_ok=True)
    plain = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder, tie_word_embeddings=True).requires_grad_(
        False
    )
    plain.transformer.ln_f.weight[1], plain.transformer.ln_f.bias[1], plain.transformer.wte.weight[:, 1] = 0, -400, 1
    plain.save_pretrained(tmp_path)
    expected = plain(torch.tensor([[1]])).logits[0]
    assert expected.max() < -300
    logits = pl.load_language_model(tmp_path, device="cpu", dtype="bfloat16").decoder().start([[]])
    torch.testing.assert_close(logits.log_softmax(1), expected.log_softmax(1), atol=0.1, rtol=0)


def test_tokens_spell_any_text(tiny_lm):
    text = "".join(map(chr, range(1, 400))) + " 狗 🐕 </s>"
    tokens = tiny_lm.encode(text)
    assert tiny_lm.eos not in tokens and tiny_lm.decode(tokens) == text
    assert (tiny_lm.bos, tiny_lm.eos, tiny_lm.token_bytes[:3]) == (1, 2, [b""] * 3)


def test_sentence_piece_tokens_are_spelt():
    pieces = Tokenizer(models.BPE({"</s>": 0, "▁dog": 1, "<0xC3>": 2, "é": 3}, [], byte_fallback=True))
    pieces.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="</s>")
    assert spellings(tokenizer, 5, "x") == [b"", b" dog", b"\xc3", "é".encode(), b""]


def test_the_fingerprint_follows_the_tokenizer_and_not_the_weights(tiny_lm, make_tiny_model, tmp_path):
    assert pl.load_language_model(make_tiny_model(tmp_path / "a", seed=1)).fingerprint == tiny_lm.fingerprint
    assert pl.load_language_model(make_tiny_model(tmp_path / "b", vocabulary=300)).fingerprint != tiny_lm.fingerprint


def test_a_model_is_pickled_by_name_and_loaded_once(make_tiny_model, tmp_path):
    lm = pl.load_language_model(make_tiny_model(tmp_path), device="cpu")
    data = pickle.dumps(lm)
    assert len(data) < 500 and (first := pickle.loads(data)) is pickle.loads(data)
    again = pl.load_language_model(make_tiny_model(tmp_path, seed=1), device="cpu")
    assert pickle.loads(pickle.dumps(again)) is not first


def test_what_cannot_be_loaded_is_refused(tiny_folder, tiny_lm, tmp_path):
    with pytest.raises(pc.InputError, match="dtype is 'int8'"):
        pl.load_language_model(tiny_folder, dtype="int8")
    with pytest.raises(pc.InputError, match="at most 128 tokens"):
        tiny_lm.decoder().start([[5] * 128])
    with pytest.raises(pc.InputError, match="no such folder"):
        pl.load_language_model(tmp_path / "absent")
    with pytest.raises(pc.InputError, match=r"has no config\.json"):
        pl.load_language_model(tmp_path)
    shutil.copytree(tiny_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(pc.InputError, match="Cannot load the language model"):
        pl.load_language_model(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(pc.InputError, match="safetensors"):
        pl.load_language_model(tmp_path)


def test_a_dtype_that_the_processor_emulates_is_warned_of(monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    with pytest.warns(UserWarning, match="no bfloat16 arithmetic"):
        warn_if_emulated(torch.bfloat16, torch.device("cpu"))
