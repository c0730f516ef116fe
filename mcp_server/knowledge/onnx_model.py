"""A sentence-embedding model in ONNX form, from a folder or from the Hugging Face hub."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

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
    weights = next((folder / file for file in WEIGHTS if (folder / file).is_file()), None)
    if weights is None:
        raise FileNotFoundError(f"{folder} has no {' or '.join(WEIGHTS)}")
    return _loaded(weights, folder, weights.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _loaded(weights: Path, folder: Path, modified: int) -> "OnnxModel":
    return OnnxModel(weights, folder)


def _locate(name: str, home: Path, *, download: bool) -> Path:
    """The model's folder. The hub is asked only for a model that is not on this machine."""
    folder = home / Path(name).expanduser()
    if folder.is_dir():
        return folder
    if name.startswith(("/", "~", ".")):
        raise FileNotFoundError(f"there is no folder {folder}")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    # The tokenizer is fetched last, so having it means that the download was finished.
    cached = try_to_load_from_cache(name, "tokenizer.json")
    if isinstance(cached, str) and any((Path(cached).parent / file).is_file() for file in WEIGHTS):
        return Path(cached).parent
    if not download:
        raise FileNotFoundError("it has not been downloaded")

    def fetched(file: str) -> bool:
        try:
            return bool(hf_hub_download(name, file))
        except EntryNotFoundError as failure:
            # A mirror's bare 404 arrives wrapped, in the same class as a failure to connect.
            response = getattr(failure, "response", None) or getattr(failure.__cause__, "response", None)
            if response is None or response.status_code != 404:
                raise
            return False

    if not any(map(fetched, WEIGHTS)):
        raise FileNotFoundError(f"the hub has no {' or '.join(WEIGHTS)} for it")
    fetched(POOLING)
    return Path(hf_hub_download(name, "tokenizer.json")).parent


class OnnxModel:
    def __init__(self, weights: Path, folder: Path) -> None:
        with weights.open("rb") as file:
            self.checksum = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=MAX_TOKENS), None
        self._tokenizer = tokenizer.compile()
        pooling = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).exists() else {}
        self._first_token_only = bool(pooling.get("pooling_mode_cls_token"))
        # Every client has a server of its own, beside the user's builds: one thread each is enough.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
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
        if output.ndim == 2:
            output = output[0] if self._first_token_only else output.mean(axis=0)
        return np.asarray(output)
