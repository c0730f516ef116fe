"""A sentence-embedding model in ONNX form, from a folder or from the Hugging Face hub."""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

# ONNX Runtime reports to its maker over the network, from the moment that it is imported, unless this is set.
os.putenv("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

MAX_TOKENS = 256
WEIGHTS = ("onnx/model.onnx", "model.onnx")
POOLING = "1_Pooling/config.json"
UNREADABLE = 0.2
"""With this share of its tokens unknown, a text is in a language that the model does not have."""


def load(name: str, home: Path, *, download: bool) -> "OnnxModel":
    """A model stays in memory until its file changes. A relative folder is one in the state directory."""
    folder = _locate(name, home, download=download)
    weights = _weights_in(folder)
    if weights is None:
        raise FileNotFoundError(f"{folder} has no {' or '.join(WEIGHTS)}")
    return _loaded(weights, folder, weights.stat().st_mtime_ns)


def _weights_in(folder: Path) -> Path | None:
    for file in WEIGHTS:
        if (folder / file).is_file():
            return folder / file
    return None


@lru_cache(maxsize=1)
def _loaded(weights: Path, folder: Path, modified: int) -> "OnnxModel":
    """`modified` is there only to be part of the cache's key."""
    return OnnxModel(weights, folder)


def _locate(name: str, home: Path, *, download: bool) -> Path:
    """The model's folder. The hub is asked only for a model that is not on this machine."""
    folder = home / Path(name).expanduser()
    if folder.is_dir():
        return folder
    if name.startswith(("/", "~", ".")):
        raise FileNotFoundError(f"there is no folder {folder}")
    from huggingface_hub import try_to_load_from_cache

    # The tokenizer is fetched last, so having it means that the download was finished.
    cached = try_to_load_from_cache(name, "tokenizer.json")
    if isinstance(cached, str) and _weights_in(Path(cached).parent):
        return Path(cached).parent
    if not download:
        raise FileNotFoundError("it has not been downloaded")
    return _download(name)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if not any(_fetch_if_there(name, file) for file in WEIGHTS):
        raise FileNotFoundError(f"the hub has no {' or '.join(WEIGHTS)} for it")
    _fetch_if_there(name, POOLING)
    return Path(hf_hub_download(name, "tokenizer.json")).parent


def _fetch_if_there(name: str, file: str) -> bool:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return bool(hf_hub_download(name, file))
    except EntryNotFoundError as failure:
        # A mirror's bare 404 arrives wrapped, in the same class as a failure to connect.
        response = getattr(failure, "response", None) or getattr(failure.__cause__, "response", None)
        if response is None or response.status_code != 404:
            raise
        return False


def _pools_by_first_token(folder: Path) -> bool:
    if not (folder / POOLING).exists():
        return False
    pooling = json.loads((folder / POOLING).read_bytes())
    return bool(pooling.get("pooling_mode_cls_token"))


class OnnxModel:
    def __init__(self, weights: Path, folder: Path) -> None:
        with weights.open("rb") as file:
            self.checksum = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        self._first_token_only = _pools_by_first_token(folder)
        # Every client has a server of its own, beside the user's builds: one thread each is enough.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])
        self._inputs = [model_input.name for model_input in self._session.get_inputs()]
        self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}

    def can_read(self, text: str) -> bool:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return sum(token in self._unknown for token in ids) <= UNREADABLE * len(ids)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Texts go one at a time: on one thread, a batch gains nothing and pays for its padding."""
        return np.array([self._embed(text) for text in texts], np.float32)

    def _embed(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        has_a_row_per_token = output.ndim == 2
        if not has_a_row_per_token:
            return np.asarray(output)
        if self._first_token_only:
            return np.asarray(output[0])
        return np.asarray(output.mean(axis=0))
