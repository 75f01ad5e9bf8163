"""Holds the Python package to ONNX Runtime on models and programs as products ship them.

Speech synthesis, voice detection, a quantised encoder and a detector must give ONNX Runtime's
results. The packages piper-tts and rapidocr-onnxruntime must give the same speech and text with only
their session class swapped.
"""

import io
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from piper import PiperVoice, SynthesisConfig
from rapidocr_onnxruntime import RapidOCR
from rapidocr_onnxruntime.utils import infer_engine

import oxidnn

SENTENCE = "The ferry leaves at half past nine, unless the fog comes back."
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM = "Xenova/all-MiniLM-L6-v2"
# Either library's `InferenceSession`.
Engine = Any


def silero_vad() -> Path:
    # Importing the package would need torchaudio.
    package = find_spec("silero_vad")
    assert package and package.origin
    return Path(package.origin).parent / "data" / "silero_vad.onnx"


def speech(engine: Engine) -> np.ndarray:
    files = hf_hub_download(*VOICE), hf_hub_download(VOICE[0], VOICE[1] + ".json")
    with mock.patch.object(onnxruntime, "InferenceSession", engine):
        voice = PiperVoice.load(*files)
    assert isinstance(voice.session, engine)
    chunks = voice.synthesize(SENTENCE, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def voice_activity(engine: Engine) -> np.ndarray:
    """The probability of each window, at both rates, which take different branches."""
    session, sound, found = engine(silero_vad()), speech(onnxruntime.InferenceSession), []
    for rate, window in [(16000, 576), (8000, 288)]:
        state = np.zeros((2, 1, 128), np.float32)
        for start in range(0, len(sound) - window, window):
            feed = {"input": sound[None, start : start + window], "state": state}
            probability, state = session.run(None, feed | {"sr": np.array(rate)})
            found.append(probability)
    return np.concatenate(found)


def embedding(file: str) -> Callable[[Engine], np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 40))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return lambda engine: engine(hf_hub_download(MINILM, f"onnx/{file}.onnx")).run(None, feed)[0]


def detection() -> Callable[[Engine], np.ndarray]:
    """SSDLite's scores. Its weights are random, but its batch norms have seen images."""
    torch.manual_seed(0)
    network = torchvision.models.get_model(
        "ssdlite320_mobilenet_v3_large", weights_backbone=None, score_thresh=0.02
    )
    images = torch.nn.functional.interpolate(torch.rand(4, 3, 12, 12), 320, mode="bicubic")
    torch.optim.swa_utils.update_bn([images], network.backbone)
    file: Any = io.BytesIO()
    options: dict[str, Any] = {"input_names": ["image"], "opset_version": 17, "dynamo": False}
    torch.onnx.export(network.eval(), ([images[0]],), file, **options)
    return lambda engine: engine(file.getvalue()).run(None, {"image": images[0].numpy()})[1]


def text(engine: Engine) -> list[str]:
    page = Image.new("RGB", (760, 240), "white")
    for row, line in enumerate([*SENTENCE.split(", "), "Tickets: 12.50 EUR"]):
        font = ImageFont.load_default(36 - 6 * row)
        ImageDraw.Draw(page).text((20, 20 + 70 * row), line, "black", font)
    with mock.patch.object(infer_engine, "InferenceSession", engine):
        reader = RapidOCR()
    assert isinstance(reader.text_det.infer.session, engine)
    return [line for _, line, _ in reader(np.asarray(page))[0]]


def error(got: np.ndarray, wanted: np.ndarray) -> float:
    if got.shape != wanted.shape or not wanted.size:
        return float("inf")
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def verdicts() -> Iterator[tuple[str, bool]]:
    ours, theirs = oxidnn.InferenceSession, onnxruntime.InferenceSession
    for name, job in [("piper", speech), ("silero", voice_activity), ("ssdlite", detection())]:
        own = error(job(ours), job(theirs))
        yield f"{name}: an error of {own:.1e}", own < 2e-4
    # Rounding differs between any two engines, so both are held to the float model.
    exact, quantised = embedding("model")(theirs), embedding("model_quantized")
    own, other = error(quantised(ours), exact), error(quantised(theirs), exact)
    yield f"minilm-int8: an error of {own:.1e}, beside {other:.1e}", own < 1.3 * other
    lines = text(ours)
    yield f"rapidocr: {lines}", len(lines) == 3 and lines == text(theirs)


def main() -> int:
    failed = 0
    for report, is_right in verdicts():
        print("ok" if is_right else "FAILED", report, flush=True)
        failed += not is_right
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
