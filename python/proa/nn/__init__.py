"""Layers, and the functions behind them. Shapes, formulas and initial weights follow PyTorch's."""

from proa._core import Parameter
from proa._core.nn import *
from proa._module import Module
from proa.nn._layers import Dropout, Embedding, Linear, MultiHeadAttention, Sequential
from proa.nn._norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from proa.nn._windows import AvgPool, Conv, ConvTranspose, MaxPool
