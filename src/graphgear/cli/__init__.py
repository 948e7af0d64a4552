"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import warnings

import click

from graphgear import __version__
from graphgear.cli.build import build_command
from graphgear.cli.compile import compile_command
from graphgear.cli.export import export_command
from graphgear.cli.inspect import inspect_command
from graphgear.cli.plan import plan_command
from graphgear.cli.report import report_command
from graphgear.cli.run import run_command
from graphgear.cli.terminal import complain, warn
from graphgear.cli.verify import verify_command
from graphgear.errors import GraphgearError, GraphgearWarning

_BAD_INPUT = 2


@click.group(
    commands=[
        compile_command,
        run_command,
        verify_command,
        plan_command,
        inspect_command,
        report_command,
        export_command,
        build_command,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        "token_normalize_func": lambda token: token.replace("_", "-"),  # ATC spells its flags with underscores.
    },
)
@click.version_option(__version__, prog_name="graphgear")
def graphgear() -> None:
    """Compile ONNX models into static gears that share one copy of their weights, and run them.

    Exit codes: 0 done, 1 results differ, 2 bad input or usage, or a failed build.

    \b
    Example:
      graphgear inspect model.onnx
      graphgear compile model.onnx -o model.gears --dim batch_size=1 --dim sequence_length=16,32,64 --on-miss mask
      graphgear run model.gears inputs.npz -o outputs.npz
    """


def main() -> None:
    atexit.register(gc.freeze)  # Or Python frees a large graph node by node, just before the process ends.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it has a code page that lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", GraphgearWarning)
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            graphgear(prog_name="graphgear")
        except GraphgearError as error:
            complain(error)
            sys.exit(_BAD_INPUT)
        except Exception as error:
            if os.environ.get("GRAPHGEAR_TRACEBACK"):
                raise
            fix = "Check the model with onnx.checker. If it is sound, report this, run with GRAPHGEAR_TRACEBACK=1."
            complain(GraphgearError(f"graphgear failed unexpectedly: {error!r:.300}", fix=fix))
            sys.exit(_BAD_INPUT)
