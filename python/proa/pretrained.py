"""Hugging Face models and tokenizers, for your own loops. A name is a folder or an id."""

import functools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

from numpy.typing import ArrayLike

from proa import _core
from proa._core import Tensor
from proa._files import Path
from proa._layers_by_name import Layer, members_of
from proa._module import Module

__all__ = ["Model", "Tokenizer"]

PEFT_ROOT = "base_model.model."

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int] | Tensor


class Inputs(TypedDict, total=False):
    """What a model takes, by transformers' names."""

    input_ids: ArrayLike
    attention_mask: ArrayLike | None
    token_type_ids: ArrayLike | None
    pixel_values: ArrayLike
    input_features: ArrayLike


class Model(Module):
    """Any supported model, or an adapter with its base. An encoder without a head gives embeddings.

    Its parameters, in float32, are the adapter's if there is one, and otherwise the weights.
    `lora_rank` adds a new adapter. Its layers are attributes, named as in transformers:
    `model.model.layers[0].mlp.up_proj.weight`.

    Ids are [batch, length]. With an `attention_mask`, padding may be on either side, and each row
    gives what it would give alone. Without one, a causal model's padding goes last.

    As in transformers, it starts in evaluation mode. After `train()` it applies the model's and
    the adapter's dropout, and `loss` adds `router_aux_loss_coef` times the experts' balance loss.
    """

    def __init__(
        self,
        name: Path,
        *,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        lora_target: Sequence[str] = (),
        router_aux_loss_coef: float = 1e-4,
    ) -> None:
        self._inner = _core.pretrained.Model(os.fspath(name), lora_rank, lora_alpha, lora_target)
        self.router_aux_loss_coef = router_aux_loss_coef
        self.eval()

    @classmethod
    def _around(cls, inner: _core.pretrained.Model) -> Self:
        """Wraps the trainer's model, and touches no weight until one is used."""
        model = cls.__new__(cls)
        model._inner = inner
        model.router_aux_loss_coef = 0
        model._mode.value = 0
        return model

    @property
    def task(self) -> str:
        """What its head is for, such as "text-generation"."""
        return self._inner.task()

    def forward(self, ids: ArrayLike | None = None, **inputs: Unpack[Inputs]) -> Tensor:
        """The head's output. A language model's logits are [batch, length, vocabulary].

        A tagger's are [batch, length, labels], and a classifier's [batch, labels]. An embedder
        gives [batch, width].
        """
        return self._inner.run(_batch(ids, inputs), self.training).output

    def hidden_states(self, ids: ArrayLike | None = None, **inputs: Unpack[Inputs]) -> Tensor:
        """The final states, [batch, length, width], or an image's features, [batch, width]."""
        return self._inner.run(_batch(ids, inputs), self.training).hidden_states

    def layer_states(self, ids: ArrayLike | None = None, **inputs: Unpack[Inputs]) -> list[Tensor]:
        """The first layer's input, and then each layer's output, before any final norm."""
        return self._inner.run(_batch(ids, inputs), self.training).layer_states

    def loss(
        self,
        ids: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        **inputs: Unpack[Inputs],
    ) -> Tensor:
        """The mean loss, as in transformers. A language model's never holds all the logits.

        Its labels are unshifted, and by default the ids. Padding and labels of -100 do not count.
        """
        batch = _batch(ids, inputs)
        return self._inner.loss(batch, labels, self.training, self.router_aux_loss_coef)

    def read_media(self, files: Iterable[Path]) -> Tensor:
        """Images as `pixel_values`, or sounds as `input_features`, prepared as the model asks."""
        return self._inner.read_media([os.fspath(file) for file in files])

    def generate(
        self,
        prompts: str | Iterable[Prompt],
        *,
        max_new_tokens: int = 256,
        do_sample: bool | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        batch_size: int = 16,
        raw: bool = False,
        return_ids: bool = False,
    ) -> list[Any]:
        """A reply to each prompt, from the present weights: its text, or with `return_ids` its ids.

        A prompt is a user's message, a list of messages, or ids to continue. A text is continued
        as it is if `raw`, or if the model has no chat template. Sampling follows the model's
        generation_config.json, and a temperature of 0 takes the likeliest tokens.
        """
        if isinstance(prompts, Mapping):
            raise TypeError("prompts is a mapping; expected a list of texts, conversations or ids")
        if do_sample is not None and (temperature is None or not do_sample):
            temperature = float(do_sample)
        listed = [prompts] if isinstance(prompts, str) else list(prompts)
        replies = self._inner.generate(
            json.dumps(listed, default=lambda array: array.tolist()),
            max_new_tokens,
            temperature,
            top_k,
            top_p,
            min_p,
            repetition_penalty,
            seed,
            batch_size,
            raw,
        )
        return [ids if return_ids else text for text, ids in replies]

    def get_submodule(self, name: str) -> Any:
        """The layer with this dotted name."""
        return functools.reduce(getattr, name.split("."), self)

    def save_pretrained(self, folder: Path) -> None:
        """Writes a new folder that transformers, or for an adapter PEFT, loads."""
        self._inner.save(os.fspath(folder))

    @functools.cached_property
    def _states(self) -> dict[str, _core.State]:
        return dict(self._inner.states())

    @functools.cached_property
    def _layers(self) -> dict[str, Tensor | Layer]:
        trained = {name.removeprefix(PEFT_ROOT): state for name, state in self._states.items()}
        return members_of(dict(self._inner.frozen_weights()) | trained)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._layers:
            raise AttributeError(f"{type(self).__name__} has no attribute or layer {name!r}")
        return self._layers[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # The model would go on using its own layer. A subclass has its own forward.
        if type(self) is Model and isinstance(value, Module | Tensor) and name in self._layers:
            raise TypeError(f"{name} cannot be replaced; assign to its parameters")
        super().__setattr__(name, value)

    def _members(self) -> Mapping[Any, object]:
        own = {key: value for key, value in vars(self).items() if key not in ("_states", "_layers")}
        # A subclass's own part may have the name of a layer, whose states are listed anyway.
        return {**self._states, **self._layers, **own}


def _batch(ids: ArrayLike | None, inputs: Inputs) -> _core.pretrained.Inputs:
    if unknown := inputs.keys() - Inputs.__annotations__.keys():
        raise TypeError(f"a model takes no {min(unknown)}; expected {list(Inputs.__annotations__)}")
    return _core.pretrained.Inputs(
        inputs.get("input_ids", ids),
        inputs.get("attention_mask"),
        inputs.get("token_type_ids"),
        inputs.get("pixel_values", inputs.get("input_features")),
    )


class Tokenizer:
    """A model's tokenizer and chat template."""

    def __init__(self, name: Path) -> None:
        self._inner = _core.pretrained.Tokenizer(os.fspath(name))

    def __len__(self) -> int:
        return self._inner.size

    def __call__(
        self,
        texts: str | Iterable[str],
        text_pair: str | Iterable[str] = (),
        *,
        max_length: int | None = None,
        padding_side: Literal["left", "right"] = "right",
    ) -> dict[str, Tensor]:
        """A batch for `model(**batch)`, padded to its longest row and cut at `max_length`.

        It has `input_ids`, a boolean `attention_mask` and, for pairs, `token_type_ids`.
        """
        if padding_side not in ("left", "right"):
            raise ValueError(f'padding_side is {padding_side!r}; expected "left" or "right"')
        first, second = ([x] if isinstance(x, str) else list(x) for x in (texts, text_pair))
        batch = self._inner.batch(first, second, max_length, padding_side == "left")
        return dict(zip(("input_ids", "attention_mask", "token_type_ids"), batch, strict=False))

    @property
    def eos_token_id(self) -> int | None:
        return self._inner.eos_id

    @property
    def pad_token_id(self) -> int | None:
        """Without one, batches are padded with the end token."""
        return self._inner.padding_id

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._inner.encode(text, add_special_tokens)

    def decode(self, ids: Iterable[int] | Tensor, skip_special_tokens: bool = False) -> str:
        listed = ids.tolist() if isinstance(ids, Tensor) else list(map(int, ids))
        return self._inner.decode(listed, skip_special_tokens)

    def apply_chat_template(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
    ) -> list[int]:
        """The ids of a conversation."""
        text = self._inner.render(json.dumps(messages), json.dumps(tools), add_generation_prompt)
        return self.encode(text, add_special_tokens=False)
