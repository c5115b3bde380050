"""What transformers makes of recordings."""

import json
import string

import numpy as np
import soundfile
import soxr
import torch
import transformers
from speech_cases import LANGUAGES, RECORDINGS
from tokenizers import Tokenizer, decoders, models

RATE = 16000
SPECIAL = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe", "notimestamps"]


def read_sound(path):
    """As librosa.load does, which transformers calls."""
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    count = -(-len(channels) * RATE // rate)
    samples = channels.mean(1) if rate == RATE else soxr.resample(channels.mean(1), rate, RATE)
    return np.pad(samples, (0, max(count - len(samples), 0)))[:count]


def said_in(model, path, language=None):
    network = transformers.WhisperForConditionalGeneration.from_pretrained(model)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(model)
    samples = read_sound(path)
    is_long = len(samples) > extractor.n_samples
    whole = dict(truncation=False, padding="longest") if is_long else {}
    inputs = extractor(
        samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **whole
    )
    return network.generate(**inputs, language=language, return_timestamps=is_long)[0].tolist()


def write_case(folder, seed):
    torch.manual_seed(seed)
    letters = string.ascii_lowercase
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    id_of = {name: len(letters) + index for index, name in enumerate(SPECIAL)}
    ends = {f"{kind}_token_id": id_of["endoftext"] for kind in ("bos", "eos", "pad")}
    ends["decoder_start_token_id"] = id_of["startoftranscript"]
    sizes = dict(layers=2, attention_heads=2, ffn_dim=24)
    config = transformers.WhisperConfig(
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
        **ends,
        vocab_size=tokenizer.get_vocab_size() + 51,
        d_model=16,
        num_mel_bins=20,
        max_source_positions=50,
        max_target_positions=32,
        begin_suppress_tokens=None,
    )
    network = transformers.WhisperForConditionalGeneration(config)
    # Sizes at which what it says depends on the sound, the position and the tokens before.
    for name, value in network.named_parameters():
        spread = 0.03 if value.dim() == 1 else 2 if "decoder.embed_positions" in name else 0.4
        value.data += spread * torch.randn_like(value)
    network.model.decoder.embed_tokens.weight.data[: len(letters)] *= 1.3
    network.generation_config = transformers.GenerationConfig(
        **ends,
        max_length=32,
        is_multilingual=True,
        forced_decoder_ids=[[1, None], [2, id_of["transcribe"]]],
        lang_to_id={f"<|{code}|>": id_of[code] for code in LANGUAGES},
        task_to_id={task: id_of[task] for task in ("translate", "transcribe")},
        no_timestamps_token_id=id_of["notimestamps"],
        max_initial_timestamp_index=10,
        suppress_tokens=[1, 7, id_of["startoftranscript"]],
        begin_suppress_tokens=[2, id_of["endoftext"]],
    )
    network.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=1).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    expected = {
        language or "": [tokenizer.decode(said_in(folder, path, language)) for path in RECORDINGS]
        for language in (None, "de")
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    return folder
