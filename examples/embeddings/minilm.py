"""all-MiniLM-L6-v2 on ONNX Runtime. Nothing here depends on Fleet."""

from itertools import groupby
from pathlib import Path

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

# The model was trained on texts up to this length. The rest of a longer one is left out.
MAX_TOKENS = 256

# A CPU spends as long on padding as on text, so only texts within this many tokens of each other run together.
LENGTH_STEP = 2


class MiniLM:
    def __init__(self, source: str, threads: int) -> None:
        """`source` is a folder, or a name on the Hugging Face hub."""

        def path(file: str) -> str:
            if source.startswith(("/", ".")) or Path(source).is_dir():
                return str(Path(source, file).resolve(strict=True))
            return hf_hub_download(source, file)

        tokenizer = Tokenizer.from_file(path("tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # The quantized model scales its numbers to a whole batch, so a text's vector would depend on the others.
        self._session = onnxruntime.InferenceSession(path("onnx/model.onnx"), options)

    def embed(self, texts: list[str]) -> list[NDArray[numpy.float32]]:
        """One vector of length 1 for each text, in their order."""
        for text in texts:
            # The tokenizer would take a list of two texts for one pair of sentences.
            if not isinstance(text, str):
                raise TypeError(f"each text must be a str, not {type(text).__name__}")
        lengths = [len(each) for each in self._tokenizer.encode_batch(texts, padding=None)]
        shortest_first = sorted(range(len(texts)), key=lengths.__getitem__)
        vectors: dict[int, NDArray[numpy.float32]] = {}
        for _, group in groupby(shortest_first, lambda index: lengths[index] // LENGTH_STEP):
            indexes = list(group)
            vectors.update(zip(indexes, self._run([texts[index] for index in indexes]), strict=True))
        return [vectors[index] for index in range(len(texts))]

    def _run(self, texts: list[str]) -> NDArray[numpy.float32]:
        encodings = self._tokenizer.encode_batch(texts)
        ids = numpy.array([each.ids for each in encodings], numpy.int64)
        mask = numpy.array([each.attention_mask for each in encodings], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
        [token_vectors] = self._session.run(["last_hidden_state"], inputs)
        sums: NDArray[numpy.float32] = token_vectors.sum(axis=1, where=mask[..., None] == 1)
        sums /= numpy.linalg.norm(sums, axis=1, keepdims=True)
        return sums
