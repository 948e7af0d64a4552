"""Qualcomm's QNN, through its provider for onnxruntime. Blocks can share one context binary."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from .job import Block, Job

# QNN's number for each chip, and the version of its HTP.
_CHIPS = {"sm8450": (36, 69), "sm8550": (43, 73), "sm8650": (57, 75), "sm8750": (69, 79), "sc8380xp": (60, 73)}
_CONTEXT = "EPContext"
_SMALLEST_MODEL = '<ir_version: 8, opset_import: ["": 13]> last (float[1] x) => (float[1] y) { y = Relu(x) }'


class _Toolchain:
    def __init__(self, chip: str, *, shared_binary: bool) -> None:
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
        }
        self._shared_binary = shared_binary
        self._is_unwritten = False
        """Whether the binary has graphs that are only in memory."""

    def compile(self, model: Path, file: Path, *, is_last: bool) -> list[str]:
        """Write a model that points into the binary. Return the operators that it leaves to the CPU."""
        file.unlink(missing_ok=True)
        settings = {"ep.context_enable": "1", "ep.context_file_path": str(file), "ep.context_embed_mode": "0"}
        if self._shared_binary:
            settings |= {"ep.share_ep_contexts": "1", "ep.stop_share_ep_contexts": str(int(is_last))}
        self._session(model, settings)
        if not file.exists():  # It took no node at all.
            shutil.copy(model, file)
        operators = [node.op_type for node in self._onnx.load(file).graph.node]
        if _CONTEXT in operators:
            self._is_unwritten = self._shared_binary and not is_last
        return [operator for operator in operators if operator != _CONTEXT]

    def finish(self, folder: Path) -> None:
        """Only compiling a last graph writes the binary, so one is made up if the last block gave none."""
        if self._is_unwritten:
            self._onnx.save(self._onnx.parser.parse_model(_SMALLEST_MODEL), "last.onnx")
            self.compile(Path("last.onnx").absolute(), folder / "last.onnx", is_last=True)
            (folder / "last.onnx").unlink()

    def run(self, block: Block, file: Path, inputs: list[Any]) -> Any:
        """The emulator cannot load a binary with shared weights, so for such a one it compiles the block again."""
        session = self._session(block.model if self._shared_binary else file, {})
        return session.run(block.outputs, dict(zip(block.inputs, inputs)))

    def _session(self, model: Path, settings: dict[str, str]) -> Any:
        options = self._ort.SessionOptions()
        options.log_severity_level = 3
        for key, value in settings.items():
            options.add_session_config_entry(key, value)
        options.add_provider_for_devices(self._devices, self._options)
        return self._ort.InferenceSession(str(model), options, enable_fallback=False)


def main() -> None:
    job = Job()
    with job.starting():
        toolchain = _Toolchain(job.chip, shared_binary=job.shared_binary)
    job.ready(toolchain.version)
    compiled = []
    for block in job.blocks:
        with job.attempt(block):
            file = job.folder / f"{block.model.stem}.onnx"
            job.compiled(block, file, toolchain.compile(block.model, file, is_last=block is job.blocks[-1]))
            compiled.append((block, file))
    toolchain.finish(job.folder)
    for block, file in compiled:
        with job.attempt(block):
            job.simulate(block, partial(toolchain.run, block, file))


if __name__ == "__main__":
    main()
