"""The encoder of an encoder-decoder. It reads each prompt alone, so it never computes padding."""

from pathlib import Path

import numpy as np

from .._errors import InvalidArgument
from .._session import InferenceSession
from ._decoder import Feeds
from ._signature import dtype_of

_HIDDEN_STATES = ("last_hidden_state", "hidden_states", "encoder_hidden_states")


def _decoder_input(output: str) -> str | None:
    if output.startswith("present"):  # The model builder's encoder computes the cross-attention cache.
        return "past" + output.removeprefix("present")
    return "encoder_hidden_states" if output in _HIDDEN_STATES else None


class Encoder:
    def __init__(self, session: InferenceSession, path: Path) -> None:
        self._session, self._path = session, path
        self.inputs = {value.name: value for value in session.get_inputs()}
        self._outputs = {name: value.name for value in session.get_outputs() if (name := _decoder_input(value.name))}
        self.gives = [*self._outputs, "encoder_attention_mask"]

    def check(self, feeds: Feeds) -> None:
        if feeds.keys() != self.inputs.keys():
            raise InvalidArgument(f"{self._path}: takes {', '.join(self.inputs)}, and not {', '.join(feeds)}")
        for name, array in feeds.items():
            if array.shape[:1] != (1,):
                raise InvalidArgument(f"{name} has the shape {array.shape}, and one prompt is a batch of 1")

    def encode(self, feeds: Feeds) -> Feeds:
        """What the decoder may take, by the names of its inputs."""
        typed = {name: feeds[name].astype(dtype_of(value), copy=False) for name, value in self.inputs.items()}
        encoded = dict(zip(self._outputs, self._session.run(list(self._outputs.values()), typed), strict=True))
        if (states := encoded.get("encoder_hidden_states")) is not None:
            mask = feeds.get("attention_mask")
            fits = mask is not None and mask.shape == states.shape[:2]
            encoded["encoder_attention_mask"] = mask if fits else np.ones(states.shape[:2], np.int64)
        return encoded
