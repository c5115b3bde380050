"""The peers of bench/commands.py: FUNCTION ARGUMENT... prints the seconds that its work took.

Libraries are imported where they are used, and before the clock starts.
"""

import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import HAS_BF16, LORA_RANK

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
TRANSCRIBER = "openai/whisper-tiny"
THREADS = len(os.sched_getaffinity(0))
BATCH = 16

Work = Callable[[], object]


def embedding(model: str, rows: str, states_of: Callable[[dict[str, Any]], Any]) -> Work:
    """Sorts the texts by their tokens, so that a batch has hardly any padding."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = [json.loads(line)["text"] for line in Path(rows).read_text().splitlines()]

    def embed(texts: list[str]) -> None:
        ordered = sorted((each.ids for each in tokenizer.encode_batch_fast(texts)), key=len)
        for first in range(0, len(ordered), BATCH):
            batch = ordered[first : first + BATCH]
            ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
            mask = (ids != 0).astype(np.int64)
            states = states_of(dict(input_ids=ids, attention_mask=mask, token_type_ids=ids * 0))
            sums = np.einsum("rt,rtw->rw", mask.astype(np.float32), states)
            sums /= np.linalg.norm(sums, axis=1, keepdims=True)

    embed(texts[:BATCH])
    return lambda: embed(texts)


def embed_in_torch(model: str, rows: str) -> Work:
    import torch
    from transformers import AutoModel

    network = AutoModel.from_pretrained(model, dtype=torch.bfloat16 if HAS_BF16 else torch.float32)

    def states_of(arrays: dict[str, Any]) -> Any:
        with torch.inference_mode():
            tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
            return network(**tensors).last_hidden_state.float().numpy()

    return embedding(model, rows, states_of)


def embed_in_onnx(model: str, rows: str, file: str) -> Work:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    path = hf_hub_download(ONNX_EMBEDDER, f"onnx/{file}.onnx")
    session = onnxruntime.InferenceSession(path, options)
    return embedding(model, rows, lambda arrays: session.run(None, arrays)[0])


def transcribe(model: str, converted: str, clips: str, kind: str) -> Work:
    """Decodes greedily and without timestamps, as Proa does."""
    import soundfile
    import soxr
    from faster_whisper import WhisperModel

    if not Path(converted, "tokenizer.json").exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(model, copy_files=["tokenizer.json"]).convert(converted, force=True)
    whisper = WhisperModel(converted, device="cpu", compute_type=kind, cpu_threads=THREADS)
    settings = dict(language="en", beam_size=1, temperature=0, without_timestamps=True)

    def segments(file: Path) -> list[Any]:
        samples, rate = soundfile.read(file, dtype="float32")
        return list(whisper.transcribe(soxr.resample(samples, rate, 16000), **settings)[0])

    return lambda: [segments(file) for file in Path(clips).iterdir()]


def flush(folder: str | Path) -> None:
    """Proa does not end before its files are on the disk, so neither does a peer."""
    for path in Path(folder).iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def write_tuned(base: str, folder: str) -> Work:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def write() -> None:
        torch.manual_seed(0)
        for name in ("first", "second"):
            lora = LoraConfig(r=LORA_RANK, target_modules="all-linear", init_lora_weights=False)
            model: Any = get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora)
            model.save_pretrained(f"{folder}/adapter")
            AutoTokenizer.from_pretrained(base).save_pretrained(f"{folder}/{name}")
            model.merge_and_unload().save_pretrained(f"{folder}/{name}")

    return write


def merge_adapter(base: str, adapter: str, output: str) -> Work:
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    def merge() -> None:
        model: Any = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(base), adapter)
        model.merge_and_unload().save_pretrained(output)
        flush(output)

    return merge


def write_gguf(source: str, model: str, file: str) -> Work:
    from transformers import AutoTokenizer  # noqa: F401

    sys.path.insert(0, source)
    sys.argv[1:] = [model, "--outtype", "q8_0", "--outfile", file]
    main = runpy.run_path(f"{source}/convert_hf_to_gguf.py")["main"]

    def convert() -> None:
        main()
        flush(Path(file).parent)

    return convert


def merge_models(method: str, base: str, output: str, *models: str) -> Work:
    """A tensor at a time, in float32. NumPy finds TIES's threshold far sooner than torch.topk."""
    import numpy as np
    import torch
    from safetensors.torch import load_file, save_file

    def larger_half(change: Any) -> Any:
        sizes, middle = change.abs(), change.numel() // 2
        return change * (sizes >= float(np.partition(sizes.numpy(), middle, axis=None)[middle]))

    def merged(origin: Any, first: Any, second: Any) -> Any:
        if method == "linear":
            return torch.lerp(first, second, 0.5)
        changes = torch.stack([larger_half(each.float() - origin) for each in (first, second)])
        agrees = changes * changes.sum(0).sign() > 0
        return (origin + (changes * agrees).sum(0) / agrees.sum(0).clamp(min=1)).to(first.dtype)

    def merge() -> None:
        files = [load_file(f"{folder}/model.safetensors") for folder in (base, *models)]
        tensors = {name: merged(*(file[name] for file in files)) for name in files[0]}
        save_file(tensors, f"{output}/model.safetensors")
        flush(output)

    return merge


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start)
