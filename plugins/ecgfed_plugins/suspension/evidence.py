"""What a site reports of its health, in terms that hold for any kind of label."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import Field

from ecgfed_core.contracts import Options

# Just under the error of a skill that rests on one patient, who is the same in every round.
LARGEST_ERROR = 0.55


class WeightedSkill(Options):
    """Skill on one thing that a model must tell, such as two classes apart, and its weight at the site."""

    skill: float
    weight: float = Field(gt=0)


class Skill(NamedTuple):
    """0 is chance and 1 is perfect. `error` is the standard error at chance, over patients.

    A contrast has the same name at every site that holds it.
    """

    value: float
    error: float
    contrasts: Mapping[str, WeightedSkill]


class Likeness(Options):
    """The skill of guessing a beat's class from the beats most like it. `error` is over beats."""

    value: float
    error: float = Field(gt=0)
    contrasts: dict[str, WeightedSkill]


class Evidence(Options):
    """On a site's probe: the global model's loss and skill, and its own model's skill after training."""

    loss: float
    skill: float
    local_skill: float | None = None
    # Older checkpoints lack the rest.
    error: float = Field(0.0, ge=0)
    local_error: float = Field(0.0, ge=0)
    contrasts: dict[str, WeightedSkill] = Field({})
    local_contrasts: dict[str, WeightedSkill] = Field({})
    # Under DP: the models are noised, and the probe holds nothing that they were trained on.
    private: bool = False
    # Measured without a model.
    kurtosis: float | None = None
    likeness: Likeness | None = None

    @property
    def of_global_model(self) -> Skill:
        return Skill(self.skill, self.error, self.contrasts)

    @property
    def of_each_model(self) -> list[Skill]:
        if self.local_skill is None:
            return [self.of_global_model]
        return [self.of_global_model, Skill(self.local_skill, self.local_error, self.local_contrasts)]

    @property
    def of_better_model(self) -> Skill:
        return max(self.of_each_model, key=lambda skill: skill.value)
