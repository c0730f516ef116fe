"""Vectors: made at publication, kept with their model's id, and compared only with that model's own.

Every fault here is a MoorageError, and none stops a publication or a search.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from mcp_server.base import limited_files
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.wire import excerpt
from mcp_server.knowledge import models, store, terms
from mcp_server.knowledge.models import KnowledgeSettings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors: TypeAlias = NDArray[np.float32]

Progress = Callable[[float, float, str], None]

BATCH = 32
TEXT_LENGTH = 2000
REINDEX = "Run `moorage knowledge reindex`."

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SMALL_ENGLISH_WORDS = frozenset(
    {"the", "to", "of", "and", "is", "it", "with", "for", "not", "on", "when", "be"}
)


@dataclass(frozen=True)
class Similarities:
    """A query's cosine with every published entry."""

    seqs: "NDArray[np.int64]"
    cosines: "Vectors"

    def of(self, seq: int) -> float:
        position = int(self.seqs.searchsorted(seq))
        if position < len(self.seqs) and self.seqs[position] == seq:
            return float(self.cosines[position])
        return 0

    def nearest(self, count: int, allowed: Sequence[int] | None) -> list[int]:
        import numpy as np

        seqs = self.seqs
        cosines = self.cosines
        if allowed is not None:
            is_allowed = np.isin(seqs, allowed)
            seqs = seqs[is_allowed]
            cosines = cosines[is_allowed]
        if len(seqs) > count:
            seqs = seqs[np.argpartition(-cosines, count)[:count]]
        return [int(seq) for seq in seqs]


def min_similarity(settings: KnowledgeSettings, query: str) -> float:
    """The multilingual model gives unrelated texts higher cosines, and most of all in scripts without spaces."""
    if settings.embedding_model != MULTILINGUAL_MODEL or "min_similarity" in settings.model_fields_set:
        return settings.min_similarity
    is_unspaced = any(term.role == "pair" for term in terms.of_query(query[:TEXT_LENGTH]))
    return 0.7 if is_unspaced else 0.6


@contextmanager
def _explained(settings: KnowledgeSettings) -> Iterator[None]:
    try:
        yield
    except MoorageError:
        raise
    except ImportError:
        raise MoorageError(
            "NO_PROVIDER",
            "Vectors need packages that are not installed.",
            "In a clone of Moorage, run `pipx install --force '.[vectors]'`.",
        ) from None
    except Exception as failure:  # The hub, the tokenizer and the runtime have no exception in common.
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"The embedding model {settings.embedding_model} is unavailable: {excerpt(str(failure), 300).rstrip('.')}.",
            f"Check embedding_model under [knowledge] in config.toml. {REINDEX}",
        ) from None


def _embed(
    host: Host, settings: KnowledgeSettings, texts: Sequence[str], *, for_query: bool
) -> tuple[str, "Vectors"]:
    """The id of the model as it is now, and unit vectors. A query never waits long, or for a download."""
    with _explained(settings):
        import numpy as np

        texts = [text[:TEXT_LENGTH] for text in texts]
        if settings.embedding_provider:
            model_id, vectors = _by_provider(
                host, settings.embedding_provider, settings.embedding_model, texts, for_query=for_query
            )
        else:
            model_id, vectors = _by_local_model(host, settings.embedding_model, texts, for_query=for_query)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return model_id, vectors / np.maximum(lengths, 1e-12)


def _by_provider(
    host: Host, provider: str, name: str, texts: Sequence[str], *, for_query: bool
) -> tuple[str, "Vectors"]:
    import numpy as np

    from mcp_server.llm.embeddings import embed

    seconds = 10 if for_query else 60
    vectors = np.array(embed(host.config, provider, name, texts, seconds=seconds), np.float32)
    return f"{provider}:{name}/{vectors.shape[1]}", vectors


def _by_local_model(host: Host, name: str, texts: Sequence[str], *, for_query: bool) -> tuple[str, "Vectors"]:
    from mcp_server.knowledge import onnx_model

    model = onnx_model.load(name, host.home, download=not for_query)
    if for_query and not model.can_read(texts[0]):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{name} cannot read this query's language.",
            "Once such entries are published, `moorage knowledge vectors on` picks a multilingual model.",
        )
    return f"onnx:{model.checksum}", model.embed(texts)


def similarities(host: Host, settings: KnowledgeSettings, text: str) -> Similarities | None:
    """None for a query that says nothing. Raises unless every published entry has a vector from this model."""
    if not any(character.isalnum() for character in text):
        return None
    safe = host.secrets().mask(text[: 2 * TEXT_LENGTH])
    model_id, (vector,) = _embed(host, settings, [safe], for_query=True)
    published, embedded, newest = store.vector_state(host.db, model_id)
    if embedded < published:
        raise MoorageError(
            "INVALID_STATE",
            f"{published - embedded:,} of {published:,} published entries have no vector from "
            f"{settings.embedding_model}: it is new or has changed.",
            REINDEX,
        )
    seqs, matrix = _matrix(host.db, model_id, len(vector), (embedded, newest))
    return Similarities(seqs, matrix @ vector)


@lru_cache(maxsize=1)
def _matrix(
    db: Database, model_id: str, width: int, state: tuple[int, int]
) -> tuple["NDArray[np.int64]", "Vectors"]:
    """Kept in memory until `state` differs."""
    import numpy as np

    seqs = []
    data = bytearray()
    for seq, vector in store.vectors(db, model_id):
        seqs.append(seq)
        data += vector
    return np.array(seqs, np.int64), np.frombuffer(data, "<f4").reshape(-1, width)


def embed_missing(host: Host, *, most: int | None = None, progress: Progress | None = None) -> int:
    """Embed the published entries that lack a vector from the present model, latest first. Each batch is kept."""
    settings = models.load_settings(host.config)
    if not settings.uses_vectors:
        raise MoorageError(
            "INVALID_STATE",
            "Vectors are off.",
            "Run `moorage knowledge vectors on`.",
        )
    model_id, _ = _embed(host, settings, ["Which model is this?"], for_query=False)
    missing = store.without_vector(host.db, model_id, most)
    for start in range(0, len(missing), BATCH):
        entries = store.by_seq(host.db, missing[start : start + BATCH])
        if entries:
            texts = [f"{entry.title}\n{entry.content}" for entry in entries.values()]
            model_id, vectors = _embed(host, settings, texts, for_query=False)
            blobs = [bytes(vector) for vector in vectors.astype("<f4")]
            store.keep_vectors(host.db, model_id, dict(zip(entries, blobs, strict=True)))
        if progress:
            progress(min(start + BATCH, len(missing)), len(missing), "Embedding")
    return len(missing)


def catch_up(host: Host, *, most: int | None = None, progress: Progress | None = None) -> str | None:
    """After a publication: embed, if vectors are on. Returns what went wrong, in words."""
    try:
        if models.load_settings(host.config).uses_vectors:
            embed_missing(host, most=most, progress=progress)
    except MoorageError as error:
        return f"Published, but not embedded, so searches use keywords. {error.message} {error.recovery}"
    return None


def switch(host: Host, *, on: bool) -> str:
    """Returns the model's name. One that a person has chosen stays. Nothing is changed unless the model works."""
    import tomlkit

    settings = models.load_settings(host.config)
    changes: dict[str, Any] = {"vector_enabled": on}
    names_a_model = bool({"embedding_model", "embedding_provider"} & settings.model_fields_set)
    if on and not names_a_model and _needs_other_languages(host.db):
        changes["embedding_model"] = MULTILINGUAL_MODEL
    settings = settings.model_copy(update=changes)
    if on:
        _embed(host, settings, ["Does this model work?"], for_query=False)
    path = host.config.path
    text = limited_files.read_text(path) if path.exists() else ""
    document = tomlkit.parse(text)
    document.setdefault("knowledge", tomlkit.table()).update(changes)
    write_atomic(path.resolve(), tomlkit.dumps(document))
    return settings.embedding_model


def _needs_other_languages(db: Database) -> bool:
    """Whether one entry in twenty is not English."""
    entries = islice(store.listing(db, statuses=["published"]), 2000)
    sample = [f"{entry.title} {entry.content[:500]}" for entry in entries]
    return sum(map(_is_foreign, sample)) > len(sample) / 20


def _is_foreign(text: str) -> bool:
    """Whether it is not English: by its script, or as prose with none of English's small words."""
    words = re.findall(r"[^\W\d_]+", text.lower())
    letters = "".join(words)
    if sum(not letter.isascii() for letter in letters) > 0.1 * len(letters):
        return True
    is_prose = len(words) >= 8 and not re.search(r"[_=(){}/]", text)
    return is_prose and _SMALL_ENGLISH_WORDS.isdisjoint(words) and not text.isascii()
