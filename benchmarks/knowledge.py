"""Search quality and speed through `knowledge.search`, beside LIKE and plain FTS5.

It reads the public retrieval sets beside the repository, and gives no figures without them. Embedding one of
them takes about 90 s; set MOORAGE_BENCH_VECTORS=0 to leave that out.
"""

import json
import os
import random
import re
import sqlite3
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Figure, sandbox, timings
from mcp_server import open_host
from tests.knowledge import notes
from tests.knowledge.model import model_folder

DATA = Path(__file__).parents[2] / "shared" / "data" / "retrieval"
TARGETS = {"gitbugs": (0.55, 15), "capretrieval-zh": (0.87, 15), "gitbugs, with vectors": (0.68, 3)}
SMALL_STORES = 20


def read(name):
    def lines(file):
        return [json.loads(line) for line in (DATA / name / f"{file}.jsonl").read_bytes().splitlines()]

    return lines("corpus"), [query for query in lines("queries") if query["relevant"]], lines("off-topic")


def team_notes():
    corpus = [{"id": title, "title": title, "content": content} for title, content, _ in notes.NOTES]
    queries = [{"text": text, "relevant": [title]} for title, _, asked in notes.NOTES for text in asked]
    return corpus, queries, [{"text": text} for text in notes.UNANSWERED]


@contextmanager
def moorage(corpus, model=None):
    """A search function over a fresh store, and the seconds that the import took."""
    with sandbox() as folder, open_host() as host:
        file, me = folder / "entries.jsonl", host.person(guarded=False)
        file.write_text(
            "".join(
                json.dumps({"title": e["title"], "content": e["content"], "sourceRef": e["id"]}) + "\n"
                for e in corpus
            )
        )
        if model:
            host.home.mkdir(exist_ok=True)
            host.config.path.write_text(f"[knowledge]\nvector_enabled = true\nembedding_model = '{model}'\n")
        began = time.perf_counter()
        report = host.call(me, "knowledge.import", {"path": str(file), "publish": True})
        seconds = time.perf_counter() - began
        assert not report["failed"], report
        assert "note" not in report, report

        def search(text):
            return [
                entry["sourceRef"] for entry in host.call(me, "knowledge.search", {"query": text})["entries"]
            ]

        yield search, seconds


def baselines(corpus):
    """The whole query as a substring; and its words ORed, with FTS5's own tokenizer and ranking."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE plain (id, title, content)")
    db.execute("CREATE VIRTUAL TABLE fts USING fts5(id UNINDEXED, title, content)")
    for table in ("plain", "fts"):
        db.executemany(f"INSERT INTO {table} VALUES (:id, :title, :content)", corpus)

    def like(text):
        sql = "SELECT id FROM plain WHERE title LIKE :text OR content LIKE :text LIMIT 3"
        return [row[0] for row in db.execute(sql, {"text": f"%{text}%"})]

    def fts(text):
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", text))
        return [
            row[0]
            for row in db.execute("SELECT id FROM fts WHERE fts MATCH ? ORDER BY rank LIMIT 3", (words,))
        ]

    return {"plain FTS5": fts, "LIKE": like}


def judge(search, queries, off_topic):
    """hit@3, and the percentage of off-topic queries that got an answer."""
    hits = statistics.mean(bool(set(search(query["text"])) & set(query["relevant"])) for query in queries)
    return hits, 100 * statistics.mean(bool(search(query["text"])) for query in off_topic)


def quality(name, stores, model=None):
    judged = {}
    for corpus, queries, off_topic in stores:
        with moorage(corpus, model) as (search, _):
            for who, each in {"Moorage": search, **baselines(corpus)}.items():
                judged.setdefault(who, []).append(judge(each, queries, off_topic))
    (hits, answered), fts, like = (
        [statistics.mean(column) for column in zip(*rows, strict=True)] for rows in judged.values()
    )
    figures = [
        Figure(f"{name}: hit@3", hits, "", fts[0], f"plain FTS5; LIKE {like[0]:.2f}"),
        Figure(
            f"{name}: off-topic queries answered", answered, "%", fts[1], f"plain FTS5; LIKE {like[1]:.0f} %"
        ),
    ]
    if name in TARGETS:
        least, most = TARGETS[name]
        figures[0].target, figures[0].met = f"≥ {least}", hits >= least
        figures[1].target, figures[1].met = f"≤ {most} %", answered <= most + 1e-9
    return figures


def small_stores(corpus, queries, off_topic, size):
    """Each holds an answer to five queries, and random other entries."""
    dice, by_id = random.Random(size), {entry["id"]: entry for entry in corpus}
    for _ in range(SMALL_STORES):
        asked = dice.sample(queries, 5)
        chosen = {query["relevant"][0] for query in asked}
        while len(chosen) < size:
            chosen.add(dice.choice(corpus)["id"])
        yield [by_id[each] for each in sorted(chosen)], asked, off_topic


def enlarged(corpus, size):
    """Distinct entries with the set's own vocabulary: each joins the halves of two real ones."""
    dice = random.Random(0)
    for number in range(size):
        one, other = dice.sample(corpus, 2)
        halves = one["content"][: len(one["content"]) // 2], other["content"][len(other["content"]) // 2 :]
        yield {"id": str(number), "title": one["title"], "content": f"{halves[0]} {halves[1]} {number}"}


def p95(search, queries):
    return statistics.quantiles([timings(lambda q=q: search(q["text"]), 1)[0] for q in queries], n=20)[-1]


def speed(name, corpus, queries, off_topic):
    large = list(enlarged(corpus, 50_000))
    with moorage(large[:5000]) as (_, seconds):
        inserting = timings(lambda: baselines(large[:5000]), 1)[0] / 1000
    with moorage(large) as (search, _):
        ours, theirs = (p95(each, queries + off_topic) for each in (search, baselines(large)["plain FTS5"]))
    return [
        Figure(
            f"{name}: importing 5,000 entries",
            seconds,
            "s",
            inserting,
            "bare FTS5 inserts",
            "≤ 10 s",
            seconds <= 10,
        ),
        Figure(
            f"{name}: search p95 at 50,000 entries", ours, "ms", theirs, "plain FTS5", "≤ 50 ms", ours <= 50
        ),
    ]


def run() -> list[Figure]:
    if not DATA.is_dir():
        print("The public retrieval sets are not beside this repository, so this topic is skipped.")
        return []
    sets = {name: read(name) for name in ("gitbugs", "capretrieval-zh")}
    figures = quality("team notes (model-labelled)", [team_notes()])
    for name, data in sets.items():
        figures += quality(name, [data])
        for size in (5, 50):
            figures += quality(f"{name}, stores of {size}", small_stores(*data, size))
        figures += speed(name, *data)
    if os.environ.get("MOORAGE_BENCH_VECTORS") != "0" and (model := model_folder()):
        figures += quality("gitbugs, with vectors", [sets["gitbugs"]], model)
        figures += quality("team notes (model-labelled), with vectors", [team_notes()], model)
    return figures
