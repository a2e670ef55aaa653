from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, FinishedRun, check_extra, terminal
from ecgfed_plugins.commands.read_flags import UsedBy
from ecgfed_plugins.shared.notice import NOTICE


def export(
    run: FinishedRun,
    out: Annotated[Path | None, typer.Option(metavar="FILE.onnx", help="Else RUN/model.onnx.")] = None,
    site: UsedBy = None,
) -> None:
    """Write a run's model as ONNX."""
    check_extra("'ecgfed export'", dict.fromkeys(["onnx", "onnxscript", "onnxruntime"], "onnx"))

    from ecgfed_core import load_model
    from ecgfed_plugins.commands.export.onnx_export import export_onnx

    model = load_model(run, used_by=site)
    out = out or run / ("model.onnx" if site is None else f"model-{site}.onnx")
    if out.suffix != ".onnx":
        raise EcgfedError(f"--out {out} must end in .onnx, so that it replaces no other kind of file.")
    difference = export_onnx(model, out)
    console = terminal()
    console.print(f"onnxruntime agrees with PyTorch to {difference:.0e}. The metadata describes the inputs.")
    console.print(f"{NOTICE}.", style="yellow")
    console.print(str(out))
