from typing import ClassVar

from ecgfed_core.testing import ExplainerSuite, LossSuite, ModelSuite, SuspensionSuite, TaskSuite
from ecgfed_plugins.explainer.grad_cam import GradCam
from ecgfed_plugins.loss.asymmetric import Asymmetric
from ecgfed_plugins.loss.bce import BinaryCrossEntropy
from ecgfed_plugins.loss.huber import Huber
from ecgfed_plugins.model.strip_cnn import StripCnn
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint
from ecgfed_plugins.suspension.skill import SkillRule
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel


class TestBeats(TaskSuite):
    plugin = SingleLabel()


class TestWholeRecords(TaskSuite):
    plugin = SingleLabel(examples="records", operating_point=OperatingPoint(label="RBBB", specificity=0.8))
    run: ClassVar = {"dataset": {"task": "diagnosis"}, "model": {"width": 16}}


class TestMultilabel(TaskSuite):
    plugin = Multilabel()
    run: ClassVar = {"model": {"width": 16, "fields": ["age", "sex"]}}


class TestRegression(TaskSuite):
    plugin = Regression()
    run: ClassVar = {"model": {"width": 16}}


class TestSkillRule(SuspensionSuite):
    plugin = SkillRule()


class TestModelOfRecords(ModelSuite):
    plugin, task = StripCnn(width=16, fields=["age"]), "multilabel"


class TestExplainerOfRecords(ExplainerSuite):
    plugin, model, task = GradCam(), StripCnn(width=16), "multilabel"


class TestBinaryCrossEntropy(LossSuite):
    plugin = BinaryCrossEntropy(power=0.5)


class TestAsymmetric(LossSuite):
    plugin = Asymmetric()


class TestHuber(LossSuite):
    plugin = Huber()
