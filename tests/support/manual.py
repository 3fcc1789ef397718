"""Tiny stand-ins for the files and the hub's models that the manual's examples name."""

import onnx
from onnx_models import parse
from tosa_files import Block, written
from tosa_models import accumulator

from support.chatbots import write_chatbot
from support.encoders import MEAN, write_encoder
from support.speech import write_voice, write_whisper

CHATBOT = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODEL = """(float[n, 3] x) => (float[n] y)
<float[3, 2] w = {1, 2, 3, 4, 5, 6}, int64[1] last = {1}> {
    [product] products = MatMul(x, w)
    [sum] y = ReduceSum<keepdims = 0>(products, last)
}"""
_ENCODER = """(int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
=> (float[b, n, 1] last_hidden_state) <int64[1] last = {2}> {
    kept = Mul(input_ids, attention_mask)
    typed = Add(kept, token_type_ids)
    numbers = Cast<to = 1>(typed)
    last_hidden_state = Unsqueeze(numbers, last)
}"""


def write_files(folder):
    onnx.save(parse(_MODEL), folder / "model.onnx")
    graphs = {"model": _absolute(), "negate": _negation(), "sum": accumulator()}
    for name, content in graphs.items():
        (folder / f"{name}.tosa").write_bytes(content)


def write_hub(root):
    """A repository is the folder of its name, as for `hubs.Hub`."""

    def folder(name):
        (root / name).mkdir(parents=True)
        return root / name

    write_chatbot(folder(CHATBOT), max_position_embeddings=1024)
    write_encoder(folder("sentence-transformers/all-MiniLM-L6-v2"), modules=MEAN)
    write_encoder(folder("cross-encoder/ms-marco-MiniLM-L6-v2"), labels=1)
    write_whisper(folder("openai/whisper-tiny"), "multilingual")
    onnx.save(parse(_ENCODER), folder("Xenova/all-MiniLM-L6-v2/onnx") / "model.onnx")
    voices = write_voice(folder("rhasspy/piper-voices/en/en_US/ljspeech/medium")).parent
    for file in list(voices.iterdir()):
        file.rename(voices / file.name.replace("voice", "en_US-ljspeech-medium"))


def _absolute():
    b = Block()
    return written(b.returns(b.op("ABS", [b.input("fp32", [2], "x")], name="y")))


def _negation():
    b = Block()
    operands = b.input("int16", [2], "x"), b.input("int16", [1], "input_zp"), b.const("int16", [0])
    return written(b.returns(b.op("NEGATE", operands, name="y")))
