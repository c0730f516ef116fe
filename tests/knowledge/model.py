"""The real embedding model, downloaded once into the repository's git-ignored cache."""

from pathlib import Path

NAME = "Xenova/all-MiniLM-L6-v2"
CACHE = Path(__file__).parents[2] / ".cache" / "huggingface"


def model_folder():
    """None if the `vectors` extra or the model cannot be had."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        import mcp_server.knowledge.onnx_model  # noqa: F401

        files = [
            try_to_load_from_cache(NAME, file, cache_dir=CACHE)
            or hf_hub_download(NAME, file, cache_dir=CACHE)
            for file in ("tokenizer.json", "onnx/model.onnx")
        ]
        return Path(files[0]).parent
    except Exception:
        return None
