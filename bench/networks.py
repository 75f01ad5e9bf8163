"""The networks that are timed, and their peers."""

from dataclasses import dataclass

# The module of bench.peers that runs each.
PEER_MODULES = {
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "ncnn": "ncnn",
    "PyTorch": "pytorch",
}
RUNTIMES = ("ONNX Runtime", "OpenVINO")
OCR_PEERS = (*RUNTIMES, "ncnn")


@dataclass(frozen=True)
class Network:
    title: str
    # Those that time the whole network. Without any, only its problem files are timed.
    peers: tuple[str, ...] = tuple(PEER_MODULES)
    is_trained: bool = False


NETWORKS = {
    "resnet18": Network("ResNet-18", is_trained=True),
    "resnet50": Network("ResNet-50", is_trained=True),
    "mobilenet_v2": Network("MobileNetV2", is_trained=True),
    "googlenet": Network("GoogLeNet"),
    "vgg11": Network("VGG-11"),
    "efficientnet_b0": Network("EfficientNet-B0"),
    "regnet_y_800mf": Network("RegNetY-800MF"),
    "convnext_tiny": Network("ConvNeXt-T", RUNTIMES),
    "unet": Network("U-Net", ()),
    "unet3d": Network("3-D U-Net", ()),
    "vocoder": Network("HiFi-GAN", ()),
    "resnext50": Network("ResNeXt-50"),
    "mnasnet": Network("MnasNet"),
    "regnetx_002": Network("RegNetX-200MF", ()),
    "mobilenet_v3": Network("MobileNetV3", ()),
    "shufflenet_v2": Network("ShuffleNetV2", ()),
    "regnet_x_400mf": Network("RegNetX-400MF (not tuned on)", ()),
    "efficientnet_v2_s": Network("EfficientNetV2-S (not tuned on)", ()),
    "fbnet": Network("FBNet-C (not tuned on)", ()),
    "ocr_det": Network("PP-OCRv4 detection, 640 × 640", OCR_PEERS),
    "ocr_rec": Network("PP-OCRv4 recognition, 48 × 320", OCR_PEERS),
    "minilm": Network("MiniLM, 128 tokens", RUNTIMES),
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
