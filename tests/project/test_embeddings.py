"""examples/embeddings, run with the commands in its README, on the real model from the Hugging Face hub."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy
import pytest

from bench import texts
from tests.project.services import EXAMPLES, answers, start_example
from tests.support.servers import free_port, until

pytestmark = pytest.mark.extra

ALIKE = ["A cat sleeps on the sofa.", "The kitten is napping on the couch.", "Interest rates rose again."]
TEXTS = [*ALIKE, "", "naïve 日本語 🙂", "long " * 1000, *texts.queries(1)[:30], *texts.sentences(1)[:12]]


@pytest.fixture
def model(monkeypatch):
    """The example's model in this process, read from a folder."""
    from huggingface_hub import hf_hub_download

    monkeypatch.syspath_prepend(EXAMPLES / "embeddings")
    from minilm import MiniLM

    tokenizer, _ = (hf_hub_download("Xenova/all-MiniLM-L6-v2", file) for file in ("tokenizer.json", "onnx/model.onnx"))
    return MiniLM(str(Path(tokenizer).parent), threads=1)


def test_a_missing_folder_is_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match="elsewhere"):
        type(model)(str(tmp_path / "elsewhere"), threads=1)


def test_two_texts_are_not_taken_for_one(model):
    with pytest.raises(TypeError, match="must be a str, not list"):
        model.embed([["a cat", "a dog"]])


def test_the_log_says_why_a_request_was_refused(project, tmp_path):
    shutil.copytree(EXAMPLES / "embeddings", project.folder, dirs_exist_ok=True)
    port = free_port()
    server = project.start("uvicorn", "server:web", "--port", port, FLEET_URL=f"unix://{tmp_path}/none")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as web:
        until(lambda: answers(web), 60, "the service to start")
        assert web.post("/embed", json={"text": "a cat"}).status_code == 503
    assert "answering 503 after Unavailable: Redis at" in server.log


def test_every_caller_gets_its_own_vector(model, project, app):
    port = free_port()
    start_example(project, "embeddings", {"8000": port})
    alone = numpy.array([model.embed([text])[0] for text in TEXTS])
    assert alone[0] @ alone[1] > 0.5 > 0.2 > alone[0] @ alone[2]

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as web, ThreadPoolExecutor(24) as callers:
        until(lambda: answers(web) and [each.state for each in app.workers()] == ["active"], 60, "the model to load")
        replies = callers.map(lambda text: web.post("/embed", json={"text": text}).raise_for_status().json(), TEXTS)
        numpy.testing.assert_allclose(list(replies), alone, atol=1e-5)
        assert web.post("/embed", json={"text": "a" * 10_001}).status_code == 422

    # These are submitted in one step, so they are sure to share batches.
    script = """if True:
        import json, sys, fleet, numpy
        from embedder import embed
        numpy.save("vectors", fleet.gather(embed.submit_many([(text,) for text in json.loads(sys.argv[1])])))
    """
    done = project.run("python", "-c", script, json.dumps(TEXTS))
    assert done.returncode == 0, done.stderr
    together = numpy.load(project.folder / "vectors.npy")
    assert (together.dtype, together.shape) == ("float32", (len(TEXTS), 384))
    numpy.testing.assert_allclose(together, alone, atol=1e-5)
