"""Continues a text with a decoder from Optimum or ONNX Runtime's model builder, greedily.

pip install tokenizers
python decode.py model.onnx tokenizer.json "Once upon a time"
"""

import sys
from collections.abc import Iterator
from itertools import islice

import numpy as np

import oxidnn


def decode(model: oxidnn.Model, tokens: list[int]) -> Iterator[int]:
    session, seen = model.session(), 0  # The session keeps the keys and the values.
    while True:
        known = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(seen, seen + len(tokens))[None],
            "attention_mask": np.ones((1, seen + len(tokens)), np.int64),
        }
        logits = session.run({port.name: known[port.name] for port in session.inputs})[0]
        seen, tokens = seen + len(tokens), [int(logits[0, -1].argmax())]
        yield tokens[0]


if __name__ == "__main__":
    from tokenizers import Tokenizer

    model, tokenizer, prompt = (
        oxidnn.Model(sys.argv[1]),
        Tokenizer.from_file(sys.argv[2]),
        sys.argv[3],
    )
    tokens = tokenizer.encode(prompt).ids
    print(tokenizer.decode([*tokens, *islice(decode(model, tokens), 50)]))
