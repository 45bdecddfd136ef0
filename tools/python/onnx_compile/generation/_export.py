"""The folder that an exporter wrote: which files hold the model, and what its configurations say."""

import json
import os
from pathlib import Path
from typing import Any

from .._errors import Error, InvalidArgument
from ._settings import is_about_generation

Json = dict[str, Any]

# Optimum's names, the best first. A quantized copy has a suffix after these.
_DECODERS = ("decoder_model_merged", "model", "decoder_model")
_SPECIAL_TOKENS = ("bos_token_id", "eos_token_id", "decoder_start_token_id")
_CONTEXT_KEYS = ("max_target_positions", "max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
# Rotary tables that change at this length, after which onnxruntime-genai computes the whole cache again. The model
# builder's files give no other sign of that than the type.
_LONG_ROPE_TYPES = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}


def read_json(path: Path) -> Json:
    """Empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: this is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise Error(f"{path}: expected a JSON object")
    return content


class Export:
    """`path` is the folder, or the decoder's file in it or in its subfolder `onnx`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = Path(path)
        if not given.exists():
            raise FileNotFoundError(f"{given}: there is no such folder; give the one that the exporter wrote")
        near = given if given.is_dir() else given.parent
        above = Path(os.path.abspath(near)).parent
        has_tokenizer = [folder for folder in (near, above) if (folder / "tokenizer.json").is_file()]
        if not has_tokenizer or (has_tokenizer[0] is above and Path(os.path.abspath(near)).name != "onnx"):
            raise Error(f"{near}: there is no tokenizer.json; save the model's tokenizer into this folder")
        self.folder = has_tokenizer[0]
        self._config_path, self._genai_path = self.folder / "config.json", self.folder / "genai_config.json"
        self.config, self._genai = read_json(self._config_path), read_json(self._genai_path)
        self.genai_model = self._genai_section("model")
        self._refuse_other_architectures()

        self.encoder: Path | None = None
        # Takes over from `decoder` after the first step, where the two are not merged.
        self.later_decoder: Path | None = None
        if self._genai:
            self.decoder = given if given.is_file() else self._genai_file("decoder")
            self.encoder = self._genai_file("encoder") if "encoder" in self.genai_model else None
        else:
            self.decoder = given if given.is_file() else _find_decoder(given)
            self._find_companions()

    def _genai_section(self, *keys: str) -> Json:
        section = self._genai
        for key in keys:
            if not isinstance(section := section.get(key, {}), dict):
                raise Error(f"{self._genai_path}: {'.'.join(keys)} must be an object")
        return section

    def _genai_file(self, part: str) -> Path:
        name = self._genai_section("model", part).get("filename")
        if not isinstance(name, str) or not name or os.path.isabs(name) or ".." in Path(name).parts:
            raise Error(f"{self._genai_path}: model.{part}.filename must name a file in this folder, not {name!r}")
        return self.folder / name

    def _refuse_other_architectures(self) -> None:
        window = self._genai_section("model", "decoder", "sliding_window")
        asked = {f"model.{part}": self.genai_model.get(part) for part in ("embedding", "vision", "speech")}
        asked["model.decoder.pipeline"] = self._genai_section("model", "decoder").get("pipeline")
        for key in ("slide_inputs", "slide_key_value_cache"):
            asked[f"model.decoder.sliding_window.{key}"] = window and window.get(key, True)
        for key, value in asked.items():
            if value:
                raise Error(f"{self._genai_path}: {key} is not implemented")

    def _find_companions(self) -> None:
        stem = next((stem for stem in _DECODERS if self.decoder.name.startswith(stem)), "")
        suffix = self.decoder.name.removeprefix(stem)
        encoder, later = (
            self.decoder.with_name(name + suffix) for name in ("encoder_model", "decoder_with_past_model")
        )
        if stem == "decoder_model" and later.exists():
            self.later_decoder = later
        if stem and encoder.exists():
            self.encoder = encoder
        elif self.config.get("is_encoder_decoder"):
            raise Error(f"{self.decoder}: expected a decoder_model*.onnx with its encoder_model*.onnx beside it")

    def roles(self) -> dict[str, str]:
        """The usual name of each of the decoder's inputs and outputs that genai_config.json gives another."""
        named = self._genai_section("model", "decoder", "inputs") | self._genai_section("model", "decoder", "outputs")
        return {name: role for role, name in named.items() if isinstance(name, str) and "%" not in name}

    def settings_files(self) -> dict[str, Json]:
        path = self.folder / "generation_config.json"
        model = self._decoder_config() | {key: value for key, value in self.config.items() if value is not None}
        if path.exists():
            tokens = {key: model[key] for key in _SPECIAL_TOKENS if key in model}
            files = {str(self._config_path): tokens, str(path): read_json(path)}
        elif self.config or self._genai:
            files = {str(self._config_path): {key: model[key] for key in model if is_about_generation(key)}}
        else:
            raise Error(
                f"{self.folder}: no generation_config.json, genai_config.json or config.json says how text ends"
            )
        if self._genai:
            search = dict(self._genai_section("search"))
            if (seed := search.pop("random_seed", -1)) != -1:
                search["seed"] = seed
            if search.get("top_p") == 0:  # To onnxruntime-genai, that is no limit.
                search["top_p"] = 1.0
            tokens = {key: self.genai_model[key] for key in self.genai_model if is_about_generation(key)}
            files[str(self._genai_path)] = tokens | search
        return files

    def _decoder_config(self) -> Json:
        parts = (self.config.get(key) for key in ("decoder", "text_config"))
        return next((part for part in parts if isinstance(part, dict)), self.config)

    def context_length(self) -> int | None:
        """The most positions that the decoder is right for, if a file says."""
        config = self._decoder_config()
        lengths = [self.genai_model.get("context_length"), *map(config.get, _CONTEXT_KEYS)]
        length = next((length for length in lengths if isinstance(length, int) and length > 0), None)
        switch = _LONG_ROPE_TYPES.get(str(self.genai_model.get("type")))
        rope = config.get("rope_scaling") or config.get("rope_parameters")
        if isinstance(rope, dict) and "long_factor" in rope:
            switch = (config | rope).get("original_max_position_embeddings")
        return min(length, switch) if length and isinstance(switch, int) else length


def _find_decoder(folder: Path) -> Path:
    files = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    for stem in _DECODERS:
        if plain := [file for file in files if file.stem == stem]:
            return plain[0]
    named = ([file for file in files if file.stem.startswith(stem)] for stem in _DECODERS)
    candidates = next(filter(None, named), files)
    if not candidates:
        raise Error(f"{folder}: there is no ONNX file; export the model with Optimum or ONNX Runtime's model builder")
    if len(candidates) > 1:
        raise InvalidArgument(f"{folder}: give the path of one of {', '.join(file.name for file in candidates)}")
    return candidates[0]
