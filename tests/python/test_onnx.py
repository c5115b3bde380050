"""ONNX Runtime runs exports to the outputs of NumPy and of transformers."""

import image_cases as images
import numpy as np
import numpy_networks
import onnxruntime
import pytest
import tensor_files
import text_task_cases as texts
from commands import read_json, refusal, succeed
from model_cases import CONFIGS, FIXTURES
from numpy.testing import assert_allclose
from op_cases import CASES, assert_close, changed

import proa

NUMPY = vars(np) | dict(nn=numpy_networks, erf=numpy_networks.erf, changed=changed)
REFUSED = ["qwen3_next", "deepseek_v32", "deepseek_v4", "gpt_oss_mxfp4", "deepseek_v3_fp8"]
REFUSED += [name for name in CONFIGS if name.startswith(("qwen3_5", "qwen4", "glm_moe_dsa"))]
COMPLEX = ("fft", "make_complex")
REAL_CASES = [
    c for c in CASES if "float32" in c.dtypes and c.compiles and not c.proa.startswith(COMPLEX)
]


def exported(model, folder):
    succeed("export", model_name_or_path=model, export_format="onnx", export_path=folder / "out")
    session = onnxruntime.InferenceSession(
        folder / "out/model.onnx", providers=["CPUExecutionProvider"]
    )
    names = [each.name for each in session.get_inputs()]

    def run(*arrays):
        return session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))

    run.names = names
    return run


def test_each_real_op(tmp_path):
    """All are in one program, because starting a session takes longer than any of them."""
    inputs = [max(case.inputs("float32"), key=lambda arrays: arrays[0].size) for case in REAL_CASES]
    flat = [x.copy() for arrays in inputs for x in arrays]

    def every(*tensors):
        remaining = iter(tensors)
        return [
            case.function("proa", dict(vars(proa)))(*(next(remaining) for _ in arrays))
            for case, arrays in zip(REAL_CASES, inputs, strict=True)
        ]

    proa.save_program(tmp_path / "f", every, *flat, fixed=range(len(flat)))
    for case, arrays, found in zip(
        REAL_CASES, inputs, exported(tmp_path / "f", tmp_path)(*flat), strict=True
    ):
        print(case)
        assert_close(found, case.function("numpy", dict(NUMPY))(*arrays), 1e-5)


def test_batches_control_flow_and_derivatives(tmp_path):
    def f(x):
        doubled = proa.while_loop(lambda v: abs(v).sum() < 10, lambda v: 2 * v, x)
        return proa.cond(
            x.sum() > 0, proa.grad(lambda v: (v[:, [0, 0]] ** 3).mean()), proa.negative, doubled
        )

    proa.save_program(tmp_path / "f", f, proa.ones((2, 2)))
    run = exported(tmp_path / "f", tmp_path)
    assert run(np.float32([[1, 0], [2, 0]]))[0].tolist() == [[24, 0], [96, 0]]
    assert run(np.float32([[-3, 0]]))[0].tolist() == [[12, 0]]


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in REFUSED])
def test_a_language_model_takes_any_batch_and_length(name, tmp_path):
    wanted, run = (
        tensor_files.load(FIXTURES / name / "expected/logits.safetensors"),
        exported(FIXTURES / name, tmp_path),
    )
    ids = wanted["ids"].astype(np.int64)
    assert_allclose(run(np.stack([ids[::-1], ids]))[0][1], wanted["logits"], atol=1e-4)
    assert_allclose(run(ids[None, :1])[0][0], wanted["logits"][:1], atol=1e-4)


def test_what_onnx_lacks_is_refused(tmp_path):
    proa.save_program(tmp_path / "f", lambda x: abs(proa.fft.fft(x)), proa.ones((2, 4)))
    for model, words in (
        (tmp_path / "f", "complex numbers"),
        *((FIXTURES / name, "cannot translate") for name in REFUSED),
    ):
        assert words in refusal(
            "export", model_name_or_path=model, export_format="onnx", export_path=tmp_path / "out"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["f"]


def as_program(model, folder, **keys):
    succeed(
        "export",
        model_name_or_path=model,
        export_format="program",
        export_path=folder / "f.proa",
        **keys,
    )
    return proa.load_program(folder / "f.proa")


@pytest.mark.parametrize("name", texts.CLASSIFIERS + texts.TAGGERS + texts.EMBEDDERS)
def test_a_text_model_in_both_formats(name, tmp_path):
    case = texts.FIXTURES / name
    expected, run = read_json(case / "expected.json"), exported(case, tmp_path)
    inputs = [np.reshape(expected["inputs"][port], (len(texts.TEXTS), -1)) for port in run.names]
    program = as_program(case, tmp_path, program_length=inputs[0].shape[1])
    for found in (run(*inputs)[0], program(*inputs).numpy()):
        assert_allclose(found.ravel(), expected["outputs"], atol=1e-5)


@pytest.mark.parametrize("name", images.CONFIGS)
def test_an_image_model_in_both_formats(name, tmp_path):
    """tests/parity compares these with transformers."""
    run, program = (
        exported(images.FIXTURES / name, tmp_path),
        as_program(images.FIXTURES / name, tmp_path),
    )
    side = 24 if name == "vit" else 27
    pixels = np.random.default_rng(0).normal(size=(3, 3, side, side)).astype(np.float32)
    assert run.names == ["pixel_values"]
    assert_allclose(run(pixels)[0], program(pixels), atol=1e-5)
    assert (tmp_path / "out/preprocessor_config.json").exists()
