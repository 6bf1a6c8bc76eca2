"""A causal language model of transformers, made ready for decoding."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

import pccore as pc
from pclanguage.decoding import Decoder
from pclanguage.layers import prepare_for_decoding

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
DType = str | torch.dtype | None


class LanguageModel:
    """It is pickled by name, and each worker loads it once. `model` is for inference only."""

    def __init__(self, name: str, model: Any, tokenizer: Any) -> None:
        self.name, self.tokenizer = name, tokenizer
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.vocabulary, self.width = map(int, model.get_output_embeddings().weight.shape)
        self.bos, self.eos = ends_of(tokenizer, name)
        self.context: int | None = getattr(model.config, "max_position_embeddings", None)
        self.model = prepare_for_decoding(model)

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """What each token adds to the text: nothing for special tokens, and for rows beyond the tokenizer's."""
        return spellings(self.tokenizer, self.vocabulary, self.name)

    @cached_property
    def fingerprint(self) -> str:
        spelt = json.dumps([self.eos, [piece.hex() for piece in self.token_bytes]])
        return hashlib.sha256(spelt.encode()).hexdigest()[:16]

    def encode(self, text: str) -> list[int]:
        return encode(self.tokenizer, [text])[0]

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(self.token_bytes[token] for token in tokens).decode(errors="replace")

    def decoder(self, dtype: torch.dtype = torch.float32) -> Decoder:
        return Decoder(self.model, self.bos, self.device, self.context, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return resident_model, (self.name, self.device.type, self.dtype, stamp_of(self.name))


def load_language_model(
    name: str | os.PathLike[str] | LanguageModel, *, device: str | torch.device | None = None, dtype: DType = None
) -> LanguageModel:
    """By its name on the Hugging Face hub, or from a folder. By default in float32, on a GPU if there is one."""
    if isinstance(name, LanguageModel):
        if device is None and dtype is None:
            return name
        return load_language_model(name.name, device=device or name.device, dtype=dtype or name.dtype)
    place = pc.usable_device(None if device is None else str(device))
    name = full_name(name)
    model, tokenizer = pretrained(name, dtype_of(dtype))
    return LanguageModel(name, model.to(place), tokenizer)


def loader(
    lm: str | os.PathLike[str] | LanguageModel, *, device: str | None = None, dtype: DType = None
) -> Callable[[], LanguageModel]:
    """For workers: a function that gives the model where it is called, and loads it there once."""
    if isinstance(lm, LanguageModel):
        return partial(load_language_model, load_language_model(lm, device=device, dtype=dtype))
    name = full_name(lm)
    return partial(resident_model, name, device, dtype_of(dtype), stamp_of(name))


@lru_cache(maxsize=2)
def resident_model(name: str, device: str | None, dtype: torch.dtype, stamp: str) -> LanguageModel:
    """A worker's copy. `stamp` tells apart the models that one folder has held."""
    return load_language_model(name, device=device, dtype=dtype)


def full_name(name: str | os.PathLike[str]) -> str:
    """A folder's name must hold wherever workers and later commands run."""
    path = Path(os.path.expanduser(name))
    return str(path.resolve()) if path.is_dir() and str(name) else str(name)


def stamp_of(name: str) -> str:
    """Changes when a folder's weights do, and stays when it is copied. A model of the hub has none."""
    digest = hashlib.sha256()
    for file in (files := sorted(Path(name).glob("*.safetensors"))):
        with file.open("rb") as stream:
            for offset in range(0, file.stat().st_size, 1 << 20):
                stream.seek(offset)
                digest.update(stream.read(4096))
    return digest.hexdigest()[:16] if files else ""


def dtype_of(dtype: DType) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.").lower()
    if name not in DTYPES:
        raise pc.InputError(f"The dtype is {dtype!r}. Use one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def pretrained(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """The model as transformers builds it, and its tokenizer. No code or pickle of theirs is run."""
    if find_spec("transformers") is None:
        raise pc.InputError("Language models need transformers. In pccore's clone, run `pip install '.[language]'`.")
    if not os.path.isdir(name) and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise pc.InputError(f"Cannot load the language model {name}: there is no such folder. Check the path.")
    if os.path.isdir(name) and not os.path.isfile(os.path.join(name, "config.json")):
        raise pc.InputError(f"{name} has no config.json. Give the folder of a model that transformers saved.")
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # The hub, safetensors and tokenizers each have errors of their own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise pc.InputError(
            f"Cannot load the language model {name}: {cause}. Give the name of a causal model on the Hugging Face "
            "hub, such as openai-community/gpt2, or a folder with its safetensors weights and its tokenizer."
        ) from None
    model, found = loaded
    if found["missing_keys"]:
        raise pc.InputError(f"{name} has no weights for {min(found['missing_keys'])}. Give a whole causal model.")
    return model.eval(), tokenizer


def ends_of(tokenizer: Any, name: str) -> tuple[int, int]:
    """The tokens that begin and end a text."""
    eos = tokenizer.eos_token_id
    if eos is None:
        raise pc.InputError(f"The tokenizer of {name} has no end-of-text token. Give a causal model that has one.")
    return eos if tokenizer.bos_token_id is None else tokenizer.bos_token_id, eos


def encode(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """The name of a special token is text like any other."""
    return tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]


def spellings(tokenizer: Any, vocabulary: int, name: str) -> list[bytes]:
    decoder = json.dumps(json.loads(tokenizer.backend_tokenizer.to_str())["decoder"])
    if '"ByteLevel"' in decoder:
        spell = _byte_level
    elif '"Metaspace"' in decoder or '"ByteFallback"' in decoder:
        spell = _sentence_piece
    else:
        raise pc.InputError(f"The tokenizer of {name} is not byte-level BPE or SentencePiece. Use a model with one.")
    pieces = {token: spell(piece) for piece, token in tokenizer.get_vocab().items()}
    pieces |= {token: added.content.encode() for token, added in tokenizer.added_tokens_decoder.items()}
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    special.update(tokenizer.all_special_ids)
    return [b"" if token in special else pieces.get(token, b"") for token in range(vocabulary)]


# Byte-level BPE writes a printable byte as itself, and the others as the characters from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256))


def _byte_level(piece: str) -> bytes:
    return piece.translate(_HIDDEN).encode("latin-1", errors="replace")


def _sentence_piece(piece: str) -> bytes:
    return bytes.fromhex(piece[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", piece) else piece.replace("▁", " ").encode()
