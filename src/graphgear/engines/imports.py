"""Importing the runtimes that graphgear drives, late and with their usage reports off."""

import os
import sys
from typing import Any

from graphgear.errors import UsageError

_FATAL_ONLY = 4


def onnxruntime_module() -> Any:
    if "onnxruntime" not in sys.modules:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def quiet_options(threads: int = 0) -> Any:
    """Session options under which onnxruntime runs a model as it is written: its optimiser changes some results."""
    ort = onnxruntime_module()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = False
    # Many such sessions are alive at once and run seldom, so their idle threads must not spin.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def openvino_module() -> Any:
    """On import, OpenVINO's converter reports usage over the network, unless it finds CI=true."""
    earlier = os.environ.get("CI")
    os.environ["CI"] = "true"
    try:
        import openvino
    except ImportError as error:
        raise UsageError(
            "the openvino backend is not installed", fix="Run `pip install 'openvino>=2026.2'`."
        ) from error
    finally:
        if earlier is None:
            del os.environ["CI"]
        else:
            os.environ["CI"] = earlier
    return openvino
