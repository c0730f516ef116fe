import json
import subprocess
import sys
import threading
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from examples.scripted_model import KEY, ScriptedModel
from mcp_server.knowledge import vectors
from mcp_server.knowledge.models import KnowledgeSettings
from tests.knowledge.model import NAME, model_folder
from tests.support.clients import moorage

pytest.importorskip("numpy")

BLANK = ("Blank page after release", "Nginx must fall back to index.html for the SPA's routes.")
REWORDED = "website shows an empty white screen once deployed"


@pytest.fixture(scope="module")
def model():
    return model_folder() or pytest.skip("the embedding model cannot be downloaded")


@pytest.fixture
def use_model(configure):
    return lambda name: configure(f"[knowledge]\nvector_enabled = true\nembedding_model = '{name}'")


def test_meaning_finds_what_words_miss(me, publish, found, model, use_model):
    use_model(model)
    blank = publish(*BLANK)
    chinese = publish("上线之后页面出现白屏", kind="diagnosis")
    publish("Money is stored in cents", "Never use floats for prices.")
    result = me.call("knowledge.search", query=REWORDED)
    assert (result["mode"], [entry["id"] for entry in result["entries"]]) == ("hybrid", [blank])
    assert result["entries"][0]["why"].startswith("similarity of meaning 0.")
    assert found("banana violin weather") == found("***") == found(REWORDED, kind="convention") == []

    result = me.call("knowledge.search", query="页面白屏")
    assert (result["mode"], result["entries"][0]["id"]) == ("keyword-fallback", chinese)
    assert "multilingual" in result["note"]
    me.call("knowledge.updateStatus", id=blank, status="archived")
    assert found(REWORDED) == []


def test_the_multilingual_model_needs_closer_meanings_unless_a_person_chose():
    def bars(**settings):
        return [
            vectors.min_similarity(KnowledgeSettings(**settings), each) for each in ("blank page", "页面白屏")
        ]

    assert bars() == [0.5, 0.5]
    assert bars(embedding_model=vectors.MULTILINGUAL_MODEL) == [0.6, 0.7]
    assert bars(embedding_model=vectors.MULTILINGUAL_MODEL, min_similarity=0.5) == [0.5, 0.5]


def test_words_past_the_model_s_reach_still_count(publish, found, model, use_model):
    use_model(model)
    handbook = publish(
        "Office handbook", "Lunch is served at noon in the garden. " * 60 + "Rotate the kafka keys."
    )
    assert found("rotate kafka certificates yearly") == [handbook]


@pytest.fixture
def mirror(model):
    """A hub on loopback that has the model's files, and answers a bare 404 for any other."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(model / path.partition("/resolve/main/")[2])

        def end_headers(self):
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", sha256(self.path.encode()).hexdigest())
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_reindex_downloads_a_model_by_its_hub_name(me, publish, found, model, use_model, mirror, tmp_path):
    blank = publish(*BLANK)
    assert found(REWORDED) == []
    assert me.refused("knowledge.reindex").code == "INVALID_STATE"
    use_model(NAME)
    hub = {"HF_ENDPOINT": mirror, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
    assert "not been downloaded" in moorage("knowledge", "search", "blank", env=hub).stdout
    assert json.loads(moorage("knowledge", "reindex", "--json", env=hub).stdout)["embedded"] == 1
    use_model(model)  # The same weights under another name need no new vectors.
    assert found(REWORDED) == [blank]


@pytest.mark.parametrize("broken", [False, True])
def test_a_missing_model_stops_nothing(me, propose, use_model, tmp_path, broken):
    if broken:
        (tmp_path / "model").mkdir()
        (tmp_path / "model/model.onnx").write_text("not a model")
    use_model(tmp_path / "model")
    blank = propose(*BLANK)
    assert "not embedded" in me.call("knowledge.updateStatus", id=blank, status="published")["note"]
    result = me.call("knowledge.search", query="blank page")
    assert (result["mode"], result["entries"][0]["id"]) == ("keyword-fallback", blank)
    assert me.refused("knowledge.reindex").code in ("TARGET_UNAVAILABLE", "NO_PROVIDER")


def test_a_provider_and_a_change_of_model(me, publish, propose, found, configure, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", KEY)
    seen = []

    def embed(text):
        seen.append(text)
        return [3.0, 0.0] if "Blank" in text or "white" in text else [0.0, 2.0]

    def use(provider, name):
        configure(
            f"[providers.local]\ntype = 'openai'\nbase_url = '{provider.url}/v1'\napi_key_env = 'LOCAL_KEY'\n"
            f"[knowledge]\nembedding_provider = 'local'\nembedding_model = '{name}'"
        )

    with ScriptedModel(embed=embed) as provider:
        use(provider, "first")
        blank = publish(*BLANK)
        publish("Money is stored in cents")
        propose("An unreviewed draft")
        assert found(f"{REWORDED} at https://me:hunter2hunter2@shop") == [blank]
        assert not any("unreviewed" in text or "hunter" in text for text in seen)

        use(provider, "second")
        result = me.call("knowledge.search", query="blank page")
        assert (result["mode"], result["entries"][0]["id"]) == ("keyword-fallback", blank)
        assert "moorage knowledge reindex" in result["note"]
        assert [me.call("knowledge.reindex")["embedded"] for _ in range(2)] == [2, 0]
        assert found(REWORDED) == [blank]
    assert me.call("knowledge.search", query="blank page")["mode"] == "keyword-fallback"


def test_the_model_s_runtime_starts_no_telemetry(tmp_path):
    """Its telemetry begins by storing a device's id under HOME."""
    pytest.importorskip("mcp_server.knowledge.onnx_model")
    home = tmp_path / "empty-home"
    home.mkdir()
    command = [sys.executable, "-c", "import mcp_server.knowledge.onnx_model"]
    subprocess.run(command, env={"HOME": str(home)}, check=True)
    assert list(home.iterdir()) == []
