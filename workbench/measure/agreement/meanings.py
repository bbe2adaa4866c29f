"""Choose, for each output, which kind of answer it holds."""

from workbench.measure.agreement import answers
from workbench.measure.agreement.answers import Answers
from workbench.measure.agreement.roles import Roles
from workbench.worker.arrays import Array

# A classifier is clear on far more of its inputs than this. A last dense layer that is not may
# as well give an embedding or a prediction of amounts.
_LEAST_CLEAR_SHARE = 0.1
_CLEAR_SHARE_OF_A_CLASSIFIER = 0.25  # From here on, it is surely one.


class OutputAnswers:
    """`first` is the output for the first set. Where its meaning is not sure, two are followed."""

    def __init__(self, name: str, first: Array, roles: Roles) -> None:
        self._readings = _readings(name, first, roles)
        self._is_sure = name not in roles.may_be_scores or name in roles.sigmoids
        self._rank = first.ndim

    @property
    def has_any(self) -> bool:
        return bool(self._readings)

    @property
    def covers_all_values(self) -> bool:
        """A detector's boxes are not among its answers, so their error must still be small."""
        return self.has_any and self._readings[0].kind != "detections"

    @property
    def is_certain(self) -> bool:
        """Whether the output holds answers for sure, so that too few of them leave a doubt."""
        if self._is_sure or not self.has_any:
            return self.has_any
        classes = self._readings[0]
        return classes.clear >= _CLEAR_SHARE_OF_A_CLASSIFIER * classes.total

    @property
    def is_sound(self) -> bool:
        return self.has_any and self._readings[0].kind == "frames"

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        if expected.ndim != self._rank:
            return
        has_choice = expected.ndim and expected.shape[answers.class_axis(expected)] > 1
        for reading in self._readings:
            if has_choice or reading.kind not in ("classes", "lines"):
                reading.add(set_name, expected, actual)

    def finish(self) -> list[Answers]:
        """The readings that fit what the output turned out to hold."""
        for reading in self._readings:
            reading.finish()
        if not self._readings or self._readings[0].kind != "classes":
            return self._readings
        classes, *others = self._readings
        if not self._is_sure and classes.clear < _LEAST_CLEAR_SHARE * classes.total:
            return [other for other in others if other.kind == "neighbours"]
        return [classes, *(o for o in others if isinstance(o, answers.Lines) and o.is_ctc)]


def _readings(name: str, first: Array, roles: Roles) -> list[Answers]:
    if name in roles.sigmoids:
        return [answers.Sides(are_logits=False)]
    is_vector = first.ndim in (1, 2, 3) and first.shape[-1] >= answers.SHORTEST_VECTOR
    if name in roles.scores:
        return _of_scores(first, is_sure=name not in roles.may_be_scores, is_vector=is_vector)
    if name in roles.masks:
        has_classes = first.ndim >= 4 and first.shape[answers.class_axis(first)] > 1
        are_logits = bool(first.min() < 0 or first.max() > 1)
        return [answers.BestClasses() if has_classes else answers.Sides(are_logits)]
    if name in roles.embeddings and is_vector:
        return [answers.Neighbours()]
    return [answers.Spectra()] if answers.is_waveform(first) else []


def _of_scores(first: Array, *, is_sure: bool, is_vector: bool) -> list[Answers]:
    if first.ndim >= 2 and first.shape[answers.class_axis(first)] > 1:
        readings: list[Answers] = [answers.BestClasses()]
        if is_vector and not is_sure:
            readings.append(answers.Neighbours())
        if is_vector and first.ndim == 3 and answers.class_axis(first) == 2:
            readings.append(answers.Lines())
        return readings
    if first.ndim >= 3:  # one channel of a map
        return [answers.Sides(are_logits=bool(first.min() < 0 or first.max() > 1))]
    if first.ndim == 1 and first.size > 1 and abs(first.sum() - 1) < 1e-3:
        return [answers.BestClasses()]
    return [answers.Order()] if is_sure else []
