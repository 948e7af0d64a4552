"""Qualcomm's QNN, through its provider for onnxruntime. Blocks can share one context binary."""

from __future__ import annotations

import mmap
import shutil
from pathlib import Path
from typing import Any

from .server import Block, Report, Runner, Vendor, serve

# QNN's number for each chip, and the version of its HTP. Those without float16, such as the QCS6490, are left out.
_CHIPS = {
    "sm8450": (36, 69),
    "sm8475": (42, 69),
    "sm8550": (43, 73),
    "sm8650": (57, 75),
    "sm8750": (69, 79),
    "sm8845": (97, 81),
    "sm8850": (87, 81),
    "sc8380xp": (60, 73),
    "sc8480xp": (88, 81),
    "qcs8275": (82, 75),
    "qcs8300": (82, 75),
    "qcs8550": (43, 73),  # The number of the SM8550, whose HTP it has.
    "qcs9075": (77, 73),
    "qcs9100": (77, 73),
    "sa8255": (52, 73),
}
_CONTEXT = "EPContext"


class Qnn(Vendor):
    def __init__(self, chip: str) -> None:
        import onnx
        import onnxruntime
        import onnxruntime_qnn as qnn

        self._onnx, self._ort, self.version = onnx, onnxruntime, qnn.__version__
        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
        self._devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]
        soc, htp = map(str, _CHIPS[chip])
        self._options = {
            "backend_path": qnn.get_qnn_htp_path(),
            "soc_model": soc,
            "htp_arch": htp,
            "enable_htp_fp16_precision": "1",
            # Or it refuses a block with an input that is both quantised and read as floats.
            "offload_graph_io_quantization": "0",
        }

    def compile(self, block: Block) -> Report:
        operators = self._write(block.model, block.file, {})
        # The model that points into the binary keeps ONNX's ports.
        return Report([operator for operator in operators if operator != _CONTEXT], block.inputs, block.outputs)

    def load(self, block: Block) -> Runner:
        session = self._session(block.file, {})
        inputs, outputs = [port.name for port in block.inputs], [port.name for port in block.outputs]
        read = {port.name for port in session.get_inputs()}
        return lambda arrays: session.run(outputs, {name: array for name, array in zip(inputs, arrays) if name in read})

    def save(self, block: Block, file: Path) -> None:
        """The model names its binary, which is renamed with it."""
        model = self._onnx.load(block.file)
        for node in model.graph.node:
            for attribute in node.attribute:
                if node.op_type == _CONTEXT and attribute.name == "ep_cache_context" and attribute.s:
                    old = attribute.s.decode()
                    new = file.stem + old.removeprefix(block.file.stem)
                    shutil.copyfile(block.file.with_name(old), file.with_name(new))
                    attribute.s = new.encode()
        self._onnx.save(model, file)

    def share(self, blocks: list[Block], files: list[Path]) -> None:
        """The last session writes the binary. If it took no node, the provider would drop all graphs before it."""
        members = []
        for block, file in zip(blocks, files):
            if self._contexts(block.file):
                members.append((block, file))
            else:
                self.save(block, file)
        for block, file in members:
            self._write(block.model, file, _sharing(is_last=block is members[-1][0]))
        for _, file in members:
            self._require_graphs(file)

    def _require_graphs(self, file: Path) -> None:
        """The emulator cannot load a shared binary, so the names of the model's graphs are looked for in its bytes."""
        contexts = self._contexts(file)
        if not contexts:
            raise RuntimeError(f"{file.name} has no graph in the shared binary")
        name = next(context["ep_cache_context"] for context in contexts if context.get("ep_cache_context")).decode()
        with file.with_name(name).open("rb") as binary, mmap.mmap(binary.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if any(data.find(context["partition_name"] + b"\0") < 0 for context in contexts):
                raise RuntimeError(f"the shared binary lacks a graph of {file.name}")

    def _contexts(self, file: Path) -> list[dict[str, bytes]]:
        """The text attributes of each node that points into a binary."""
        nodes = [node for node in self._onnx.load(file).graph.node if node.op_type == _CONTEXT]
        return [{attribute.name: attribute.s for attribute in node.attribute} for node in nodes]

    def _write(self, model: Path, file: Path, settings: dict[str, str]) -> list[str]:
        """Write a model that points into a binary. Return its operators."""
        file.unlink(missing_ok=True)
        context = {"ep.context_enable": "1", "ep.context_file_path": str(file), "ep.context_embed_mode": "0"}
        self._session(model, context | settings)
        if not file.exists():  # It took no node at all.
            shutil.copy(model, file)
        return [node.op_type for node in self._onnx.load(file).graph.node]

    def _session(self, model: Path, settings: dict[str, str]) -> Any:
        options = self._ort.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 1  # Or each block would keep threads that spin while it is idle.
        for key, value in settings.items():
            options.add_session_config_entry(key, value)
        options.add_provider_for_devices(self._devices, self._options)
        return self._ort.InferenceSession(str(model), options, enable_fallback=False)


def _sharing(*, is_last: bool) -> dict[str, str]:
    return {"ep.share_ep_contexts": "1", "ep.stop_share_ep_contexts": str(int(is_last))}


if __name__ == "__main__":
    serve(Qnn)
