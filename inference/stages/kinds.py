"""Each stage's class, in the order in which messages flow."""

from crowdsift.inference.stages.decide import Decider
from crowdsift.inference.stages.estimate import EstimateStage
from crowdsift.inference.stages.fit import Fitter
from crowdsift.inference.stages.group import Grouper
from crowdsift.inference.stages.judge import Judge
from crowdsift.inference.stages.stage import DECIDE, ESTIMATE, FIT, GROUP, JUDGE, Stage

STAGES: dict[str, type[Stage]] = {
    GROUP: Grouper,
    FIT: Fitter,
    DECIDE: Decider,
    JUDGE: Judge,
    ESTIMATE: EstimateStage,
}
