from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, FinishedRun, check_extra, terminal
from ecgfed_plugins.shared.notice import NOTICE


def export(
    run: FinishedRun,
    out: Annotated[Path | None, typer.Option(metavar="FILE.onnx", help="Else RUN/model.onnx.")] = None,
) -> None:
    """Write a run's model as ONNX."""
    check_extra("'ecgfed export'", dict.fromkeys(["onnx", "onnxscript", "onnxruntime"], "onnx"))

    from ecgfed_core import load_model
    from ecgfed_plugins.commands.export.onnx_export import export_onnx

    out = out or run / "model.onnx"
    if out.suffix != ".onnx":
        raise EcgfedError(f"--out {out} must end in .onnx, so that it replaces no other kind of file.")
    difference = export_onnx(load_model(run), out)
    console = terminal()
    console.print(f"onnxruntime agrees with PyTorch to {difference:.0e}. The metadata describes the inputs.")
    console.print(f"{NOTICE}.", style="yellow")
    console.print(str(out))
