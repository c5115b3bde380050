"""Proa: tensors, derivatives, a compiler, neural networks, and training of Hugging Face models."""

from math import e, inf, nan, pi

from proa import distributed, fft, linalg, nn, optim, pretrained, random
from proa._compile import compile, cond, while_loop
from proa._core import DType, State, Tensor, TraceError, eval, use_device
from proa._core import version as __version__
from proa._core.ops import *
from proa._core.training import MicroBatch
from proa._derivatives import custom_vjp, grad, hessian, jacobian, jvp, value_and_grad, vjp
from proa._files import load, load_program, save, save_program
from proa._jobs import evaluate, export, predict
from proa._searching import searchsorted, topk, unique
from proa._train import train

bool = DType.bool
uint8 = DType.uint8
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
bfloat16 = DType.bfloat16
float16 = DType.float16
float32 = DType.float32
float64 = DType.float64
complex64 = DType.complex64
complex128 = DType.complex128

newaxis = None
