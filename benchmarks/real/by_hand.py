"""Tunes one program's models as an expert would, with ONNX Runtime's own tools: `by_hand.py NAME`.

The results go to `by_hand/` in the present folder. Calibration uses only the seen inputs.
"""

import logging
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import magika
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

sys.path.append(str(Path(__file__).with_name("programs")))
from classify import read_photograph

OUT = Path("by_hand")


def bodies(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from bodies(attribute.g)


def untied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give the output layer a matrix of its own, and each branch its own copy of each matrix."""
    shared = {tensor.name: tensor for tensor in model.graph.initializer}
    for number, body in enumerate(bodies(model.graph)):
        for node in list(body.node):
            if node.op_type == "Transpose" and node.input[0] in shared:
                matrix = numpy_helper.to_array(shared[node.input[0]]).T
                body.initializer.append(numpy_helper.from_array(matrix, node.output[0]))
                body.node.remove(node)
            elif number and node.op_type == "MatMul" and node.input[1] in shared:
                matrix = numpy_helper.to_array(shared[node.input[1]])
                node.input[1] = f"{node.output[0]}/matrix{number}"
                body.initializer.append(numpy_helper.from_array(matrix, node.input[1]))
    read = {name for body in bodies(model.graph) for node in body.node for name in node.input}
    for name in shared.keys() - read:
        model.graph.initializer.remove(shared[name])
    return model


def dynamic_int8(model: onnx.ModelProto, file: Path) -> None:
    quantization.quantize_dynamic(
        model,
        file,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,
        extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def eight_bit_blocks(model: onnx.ModelProto, file: Path) -> None:
    config = nbits.DefaultWeightOnlyQuantConfig(64, is_symmetric=True, accuracy_level=4, bits=8)
    quantizer = nbits.MatMulNBitsQuantizer(untied(model), bits=8, algo_config=config)
    quantizer.process()
    save_optimized(quantizer.model.model.SerializeToString(), file)


def save_optimized(model: bytes | str, file: Path) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(file)
    ort.InferenceSession(model, options)


def whisper() -> None:
    encoder = OnnxModel(onnx.load("models/whisper/encoder_model.onnx"))
    nodes = {node.name: node for node in encoder.nodes()}
    for layer in range(4):
        block = f"/layers.{layer}/self_attn"
        last_nodes = ["q_proj/Add", "k_proj/MatMul", "v_proj/Add"]
        operands = [nodes[f"{block}/{name}"].output[0] for name in last_nodes]
        nodes[f"{block}/out_proj/MatMul"].input[0] = block
        encoder.add_node(
            helper.make_node(
                "MultiHeadAttention", operands, [block], block, domain="com.microsoft", num_heads=6
            )
        )
    encoder.model.opset_import.add(domain="com.microsoft", version=1)
    encoder.prune_graph()
    encoder.save_model_to_file(str(OUT / "encoder.onnx"))
    decoder = untied(onnx.load("models/whisper/decoder_model_merged.onnx"))
    dynamic_int8(decoder, OUT / "decoder.onnx")


def smol() -> None:
    eight_bit_blocks(onnx.load("models/smol/model.onnx"), OUT / "smol.onnx")


def smol_4bit() -> None:
    model = onnx.load("models/smol_4bit/model.onnx")
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            node.attribute.append(helper.make_attribute("accuracy_level", 4))
    eight_bit_blocks(model, OUT / "smol_4bit.onnx")


def piper() -> None:
    """int8 spoils the voice, so only the start gets shorter."""
    save_optimized("models/piper/en_US-ljspeech-medium.onnx", OUT / "piper.onnx")


def resnet() -> None:
    class Reader(quantization.CalibrationDataReader):
        files = Path("data/photographs/seen.txt").read_text("utf-8").splitlines()[:12]

        def get_next(self) -> dict | None:
            return {"pixel_values": read_photograph(self.files.pop())} if self.files else None

    folded = OUT / "resnet_folded.onnx"
    quantization.quant_pre_process("models/resnet/model.onnx", folded, skip_symbolic_shape=True)
    in_float = ("embedder", "stages.0/layers.0", "stages.0/layers.1", "pooler", "classifier")
    names = [node.name for node in onnx.load(folded).graph.node]
    quantization.quantize_static(
        folded,
        OUT / "resnet.onnx",
        Reader(),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=[name for name in names if any(part in name for part in in_float)],
        calibrate_method=quantization.CalibrationMethod.Percentile,
        extra_options={"CalibPercentile": 99.999},
    )


def fused_bert(file: str) -> onnx.ModelProto:
    model = optimize_model(file, "bert", 12, 384, opt_level=0).model
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.add(domain="com.microsoft", version=1)
    return model


def rerank() -> None:
    dynamic_int8(fused_bert("models/rerank/model.onnx"), OUT / "rerank.onnx")


def embed() -> None:
    shutil.copytree("models/embed", OUT / "embed", dirs_exist_ok=True)
    dynamic_int8(fused_bert("models/embed/onnx/model.onnx"), OUT / "embed/onnx/model.onnx")


def files() -> None:
    """One convolution is half of Magika's time."""

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict | None:
            return recorded.pop() if recorded else None

    recorded = []
    run = ort.InferenceSession.run

    def recording_run(session: ort.InferenceSession, names: list[str], feeds: dict) -> list:
        recorded.append(feeds)
        return run(session, names, feeds)

    ort.InferenceSession.run = recording_run
    identifier = magika.Magika()
    for file in Path("data/files/seen.txt").read_text("utf-8").splitlines()[:32]:
        identifier.identify_path(file)
    ort.InferenceSession.run = run

    source = Path(magika.__file__).parent / "models" / identifier.get_model_name()
    shutil.copytree(source, OUT / "files", dirs_exist_ok=True)
    quantization.quantize_static(
        source / "model.onnx",
        OUT / "files/model.onnx",
        Reader(),
        op_types_to_quantize=["Conv"],
        activation_type=quantization.QuantType.QUInt8,
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    OUT.mkdir(exist_ok=True)
    tunings = (whisper, smol, smol_4bit, piper, resnet, rerank, embed, files)
    [tune] = [each for each in tunings if each.__name__ == sys.argv[1]]
    tune()
