"""Random tensors. Their key is a state, so a compiled function draws new ones on each call."""

from proa._core.random import *
