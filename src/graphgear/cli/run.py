"""`graphgear run`."""

import shlex
from pathlib import Path

import click

import graphgear
from graphgear.cli.common_flags import PATH, backend_option, json_option, python_option
from graphgear.cli.terminal import print_json, print_named_rows
from graphgear.errors import UsageError


@click.command("run")
@click.argument("compiled", type=PATH)
@click.argument("inputs", type=PATH, required=False)
@click.option("-i", "--inputs", "--input", "named_inputs", type=PATH, help="INPUTS, as a flag.")
@click.option("-o", "--output", type=PATH, help="Write the outputs to this .npz file.")
@backend_option
@python_option
@click.option("--provider", multiple=True, help="An onnxruntime provider, or an OpenVINO device. Repeat it.")
@click.option("--max-trips", type=click.IntRange(0), help="Make a loop an error after this many trips.")
@json_option
def run_command(
    compiled: Path,
    inputs: Path | None,
    named_inputs: Path | None,
    output: Path | None,
    backend: str,
    python: str | None,
    provider: tuple[str, ...],
    max_trips: int | None,
    as_json: bool,
) -> None:
    """Run a bundle or a compiled .onnx file on the arrays in INPUTS, a .npz file.

    \b
    Example:
      graphgear run model.gears inputs.npz -o outputs.npz
    """
    from graphgear.files.array_files import read_arrays, write_arrays
    from graphgear.files.outputs import compiled_paths

    session = graphgear.Session(
        compiled, providers=list(provider) or None, backend=backend, max_trips=max_trips, python=python
    )
    source = inputs or named_inputs
    if source is None and session.get_inputs():
        command = shlex.join(["graphgear", "run", str(compiled), "inputs.npz"])
        raise UsageError("the inputs are missing", fix=f"Give a .npz file: {command}")
    results = session.run(None, read_arrays(source) if source else {})
    values = {port.name: value for port, value in zip(session.get_outputs(), results)}
    if output is not None:
        write_arrays(output, values, keep=[*compiled_paths(compiled), *filter(None, [source])])
    described = [
        {"name": port.name, "type": port.type, "shape": list(value.shape) if hasattr(value, "shape") else None}
        for port, value in zip(session.get_outputs(), results)
    ]
    if as_json:
        print_json({"outputs": described})
    else:
        title = f"Wrote {output}" if output else "Outputs (save them with -o outputs.npz)"
        rows = {str(entry["name"]): (entry["type"], str(entry["shape"])) for entry in described}
        print_named_rows(title, ["output", "type", "shape"], rows)
