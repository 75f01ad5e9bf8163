"""The networks that are timed, their peers, and the ratios that oxidnn aims for."""

from dataclasses import dataclass

# The module of bench.peers that runs each.
PEER_MODULES = {
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "ncnn": "ncnn",
    "PyTorch": "pytorch",
}
OCR_PEERS = ("ONNX Runtime", "OpenVINO", "ncnn")


@dataclass(frozen=True)
class Network:
    title: str
    inference_goal: float
    # These are set for the networks that have problem files and are trained.
    convolution_goal: float | None = None
    training_goal: float | None = None
    # For a step of PyTorch's after `oxidnn.torch.convert`.
    converted_goal: float | None = None
    peers: tuple[str, ...] = tuple(PEER_MODULES)


NETWORKS = {
    "resnet18": Network(
        "ResNet-18", 1.4, convolution_goal=1.6, training_goal=2.0, converted_goal=1.5
    ),
    "resnet50": Network(
        "ResNet-50", 1.2, convolution_goal=1.25, training_goal=1.6, converted_goal=1.2
    ),
    "mobilenet_v2": Network("MobileNetV2", 1.1, convolution_goal=1.1, training_goal=1.6),
    "googlenet": Network("GoogLeNet", 1.2),
    "vgg11": Network("VGG-11", 1.1),
    "ocr_det": Network("PP-OCRv4 detection, 640 × 640", 1.1, peers=OCR_PEERS),
    "ocr_rec": Network("PP-OCRv4 recognition, 48 × 320", 1.1, peers=OCR_PEERS),
    "minilm": Network("MiniLM, 128 tokens", 1.15, peers=("ONNX Runtime", "OpenVINO")),
}

# Each layer's title, and the arguments of `oxidnn bench layer`.
LAYERS = {
    "Attention, 8 × 12 heads × 197 × 64": "attention 8 12 197 64",
    "Attention, 2 × 8 heads × 1,024 × 64, causal": "attention 2 8 1024 64 --causal",
    "Attention, 1 × 4 heads × 4,096 × 32": "attention 1 4 4096 32",
    "LSTM, 100 steps × 32, 256 to 256": "lstm 100 32 256 256",
    "LSTM, 35 steps × 20, 650 to 650": "lstm 35 20 650 650",
    "LSTM, 200 steps × 4, 80 to 128, both ways": "lstm 200 4 80 128 --bidirectional",
    "GRU, 100 steps × 32, 256 to 256": "gru 100 32 256 256",
}

# The network whose scaling and start are measured.
SUBJECT = "resnet50"
# The quickest network, on which the cost of a call from Python shows most.
PYTHON_SUBJECT = "mobilenet_v2"
