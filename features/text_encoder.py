"""The text tower of a CLIP backbone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.transformer import QuickGELU, TextTransformer
from safetensors.torch import load_file

from .backbone import Backbone
from .weights import SkipInitialization


class TextEncoder:
    """Runs in fp32 on the CPU, and loads none of the image tower."""

    def __init__(self, backbone: Backbone) -> None:
        config: Any = open_clip.get_model_config(backbone.text_model)
        activation = QuickGELU if config.get("quick_gelu") else torch.nn.GELU
        with torch.random.fork_rng(devices=[]), SkipInitialization():
            self._model = TextTransformer(
                **config["text_cfg"], output_dim=config["embed_dim"], act_layer=activation
            ).eval()
        state = load_file(backbone.verify_weights())
        self._model.load_state_dict({key: state[key] for key in self._model.state_dict()})
        self._tokenizer = open_clip.get_tokenizer(backbone.text_model)

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (n, width) embeddings. A text is truncated to the model's 77 tokens."""
        tokens = self._tokenizer(list(texts))
        # The end token has the greatest id. Attention is causal, so padding after it has no effect.
        length = int(tokens.argmax(1).max()) + 1
        with torch.inference_mode():
            return self._model(tokens[:, :length]).numpy()
