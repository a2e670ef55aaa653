"""The `ecgfed` entry point: it registers the bundled plugins as any other package would its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ecgfed_core import HOLDING, hookimpl
from ecgfed_core.contracts import Job
from ecgfed_plugins.aggregator.class_weighted import ClassWeighted
from ecgfed_plugins.aggregator.fedadam import FedAdam
from ecgfed_plugins.aggregator.fedavg import FedAvg
from ecgfed_plugins.aggregator.fedavgm import FedAvgM
from ecgfed_plugins.aggregator.fedprox import FedProx
from ecgfed_plugins.aggregator.median import Median
from ecgfed_plugins.aggregator.scaffold import Scaffold
from ecgfed_plugins.aggregator.trimmed_mean import TrimmedMean
from ecgfed_plugins.commands.audit.command import audit
from ecgfed_plugins.commands.compare.command import compare
from ecgfed_plugins.commands.deploy.provision_command import provision
from ecgfed_plugins.commands.deploy.server_command import server
from ecgfed_plugins.commands.deploy.site_command import site
from ecgfed_plugins.commands.deploy.survey_command import survey
from ecgfed_plugins.commands.evaluate.command import evaluate
from ecgfed_plugins.commands.explain.command import explain
from ecgfed_plugins.commands.export.command import export
from ecgfed_plugins.commands.inspect.command import inspect
from ecgfed_plugins.commands.new_plugin.command import new_plugin
from ecgfed_plugins.commands.predict.command import predict
from ecgfed_plugins.commands.report.command import report, report_when_finished
from ecgfed_plugins.commands.sweep.command import sweep
from ecgfed_plugins.dataset.brugada_huca import BrugadaHuca
from ecgfed_plugins.dataset.challenge2021 import Challenge2021
from ecgfed_plugins.dataset.cinc import Cinc
from ecgfed_plugins.dataset.folder import Folder
from ecgfed_plugins.dataset.mitdb import Mitdb
from ecgfed_plugins.dataset.ptbxl import Ptbxl
from ecgfed_plugins.dataset.remote import Remote
from ecgfed_plugins.dataset.simulated import Simulated
from ecgfed_plugins.explainer.attention import Attention
from ecgfed_plugins.explainer.grad_cam import GradCam
from ecgfed_plugins.explainer.integrated_gradients import IntegratedGradients
from ecgfed_plugins.explainer.measures import MeasureContributions
from ecgfed_plugins.filter.bandpass import Bandpass
from ecgfed_plugins.filter.none import NoFilter
from ecgfed_plugins.filter.wavelet import Wavelet
from ecgfed_plugins.loss.adjusted_ce import AdjustedCrossEntropy
from ecgfed_plugins.loss.asymmetric import Asymmetric
from ecgfed_plugins.loss.balanced_ce import BalancedCrossEntropy
from ecgfed_plugins.loss.bce import BinaryCrossEntropy
from ecgfed_plugins.loss.ce import CrossEntropy
from ecgfed_plugins.loss.focal import Focal
from ecgfed_plugins.loss.huber import Huber
from ecgfed_plugins.loss.weighted_ce import WeightedCrossEntropy
from ecgfed_plugins.model.attention_tcn import AttentionTcn
from ecgfed_plugins.model.beat_shape import BeatShape
from ecgfed_plugins.model.compact import Compact
from ecgfed_plugins.model.contrast import Contrast
from ecgfed_plugins.model.lead_attention import LeadAttention
from ecgfed_plugins.model.measures import Measures
from ecgfed_plugins.model.resnet1d import Resnet1d
from ecgfed_plugins.model.resnet18 import Resnet18
from ecgfed_plugins.model.spectral_mlp import SpectralMlp
from ecgfed_plugins.model.strip_cnn import StripCnn
from ecgfed_plugins.partitioner.by_site import BySite
from ecgfed_plugins.partitioner.dirichlet import Dirichlet
from ecgfed_plugins.partitioner.iid import Iid
from ecgfed_plugins.partitioner.label_skew import LabelSkew
from ecgfed_plugins.privacy.none import NoPrivacy
from ecgfed_plugins.privacy.opacus import Opacus
from ecgfed_plugins.runtime.local import Local
from ecgfed_plugins.runtime.network import Network
from ecgfed_plugins.segmenter.annotation import Annotation
from ecgfed_plugins.segmenter.hamilton import Hamilton
from ecgfed_plugins.segmenter.qrs import Qrs
from ecgfed_plugins.suspension.skill import SkillRule
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel
from ecgfed_plugins.transport.plain import Plain
from ecgfed_plugins.transport.rsa4096 import Rsa4096
from ecgfed_plugins.transport.tenseal import Tenseal

Register = Callable[[object], None]


def _each(register: Register, *plugins: object) -> None:
    for plugin in plugins:
        register(plugin)


@hookimpl
def register_tasks(register: Register) -> None:
    _each(register, SingleLabel, Multilabel, Regression)


@hookimpl
def register_datasets(register: Register) -> None:
    # `--data PATH` goes to the first that recognises it, and `folder` recognises nearly anything.
    _each(register, Simulated, Mitdb, BrugadaHuca, Ptbxl, Challenge2021, Cinc, Folder, Remote)


@hookimpl
def register_filters(register: Register) -> None:
    _each(register, Wavelet, Bandpass, NoFilter)


@hookimpl
def register_segmenters(register: Register) -> None:
    _each(register, Annotation, Qrs, Hamilton)


@hookimpl
def register_partitioners(register: Register) -> None:
    _each(register, Iid, LabelSkew, Dirichlet, BySite)


@hookimpl
def register_models(register: Register) -> None:
    _each(register, AttentionTcn, Compact, Contrast, SpectralMlp, Resnet18, LeadAttention)
    _each(register, StripCnn, Resnet1d, Measures, BeatShape)


@hookimpl
def register_losses(register: Register) -> None:
    _each(register, Focal, WeightedCrossEntropy, AdjustedCrossEntropy, BalancedCrossEntropy, CrossEntropy)
    _each(register, BinaryCrossEntropy, Asymmetric, Huber)


@hookimpl
def register_privacy(register: Register) -> None:
    _each(register, NoPrivacy, Opacus)


@hookimpl
def register_aggregators(register: Register) -> None:
    _each(register, FedAvg, ClassWeighted, FedProx, Scaffold, FedAvgM, FedAdam, Median, TrimmedMean)


@hookimpl
def register_suspensions(register: Register) -> None:
    _each(register, SkillRule)


@hookimpl
def register_transports(register: Register) -> None:
    _each(register, Plain, Rsa4096, Tenseal)


@hookimpl
def register_explainers(register: Register) -> None:
    _each(register, Attention, IntegratedGradients, GradCam, MeasureContributions)


@hookimpl
def register_runtimes(register: Register) -> None:
    _each(register, Local, Network)


@hookimpl
def register_commands(register: Register) -> None:
    _each(register, inspect, sweep, report, compare, explain, audit, predict, evaluate, export)
    _each(register, provision, survey, server, site, new_plugin)


@hookimpl
def round_finished(job: Job, number: int, rows: Sequence[Mapping[str, Any]]) -> None:
    if job.config.tensorboard:
        from ecgfed_plugins.commands.run.tensorboard import write_round

        write_round(job, number, rows)


@hookimpl
def run_finished(job: Job) -> None:
    try:
        # Real sites cannot pool their data. Each trains alone as the run ends.
        if (job.config.baselines or job.config.external_test) and not _is_deployed(job):
            from ecgfed_plugins.commands.run.baselines import add_baselines, add_pooled_to_external_test

            if job.config.baselines:
                add_baselines(job)
            add_pooled_to_external_test(job)
    finally:
        report_when_finished(job)


def _is_deployed(job: Job) -> bool:
    return isinstance(job.config.runtime, Network) or any(job.folder.sites.glob(f"*/{HOLDING}"))
