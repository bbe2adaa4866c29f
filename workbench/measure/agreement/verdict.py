"""Go through the sets once, keeping only sums, and say whether the candidate is right."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from workbench.measure.agreement import distance
from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.answer_tally import AnswerTally
from workbench.measure.agreement.evidence import Response
from workbench.measure.agreement.labels import LabelCount, tied
from workbench.measure.agreement.roles import Roles
from workbench.measure.agreement.slices import Damage, Slices
from workbench.measure.agreement.vectors import TopClasses, least_vector_cosine
from workbench.results.records import Agreement, DisagreementCause
from workbench.results.text import counted, number
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs

_FEWEST_LABELS = 40  # With fewer, a conversion that changes one in ten may well change none.


def judge(
    pairs: Iterable[tuple[str, Outputs, Outputs]],
    allowance: Allowance,
    random: Collection[str] = (),
    roles: Roles | None = None,
    probes: Collection[str] = (),
) -> Agreement:
    """Judge a candidate's outputs against the reference's.

    `pairs` has each set's name, the reference's outputs and the candidate's. None is kept. The sets
    named in `probes` come last. They show only whether the outputs follow the inputs.
    """
    tally = _Tally(allowance, roles or Roles())
    sets = 0
    is_all_random = True
    for set_name, expected, actual in pairs:
        names = [name for name in expected if name not in random]
        if set_name in probes:
            for name in names:
                tally.add_probe(name, expected[name], actual.get(name))
            continue
        sets += 1
        for name in names:
            is_all_random = False
            try:
                tally.add(set_name, name, expected[name], actual.get(name))
            except distance.IncomparableError as difference:
                return Agreement(
                    verdict="differ",
                    error=None,
                    tolerance=allowance.tolerance,
                    detail=f"on {set_name}, output '{name}' {difference}",
                    worst_set=set_name,
                    sets=sets,
                    cause="form",
                )
    if is_all_random:
        detail = "every output is random"
        return Agreement("unproven", None, allowance.tolerance, detail, sets=sets)
    with np.errstate(all="ignore"):
        return replace(tally.agreement(), sets=sets)


class _Worst(NamedTuple):
    """The worst value of a measure so far, and the set that gave it."""

    value: float
    set_name: str | None = None


class _Problem(NamedTuple):
    """A check that failed."""

    cause: DisagreementCause
    detail: str
    set_name: str | None


class _Tally:
    """What is kept of each output, over all sets."""

    def __init__(self, allowance: Allowance, roles: Roles) -> None:
        self.allowance = allowance
        self.roles = roles
        self.errors: dict[str, _Worst] = {}
        self.answers = AnswerTally(allowance, roles)
        self.cosine = _Worst(1.0)
        self.vector_cosine: float | None = None
        self.classes = TopClasses(allowance.tie)
        self.labels: dict[str, LabelCount] = {}
        self.slices: dict[str, Slices] = {}
        self.responses: dict[str, Response] = {}
        self.first_texts: dict[str, Array] = {}
        self.text_varies = False

    def add(self, set_name: str, output: str, expected: object, actual: object) -> None:
        for name, wanted, got in distance.tensors(output, expected, actual):
            with np.errstate(all="ignore"):
                self._add_tensor(set_name, name, wanted, got)

    def add_probe(self, output: str, expected: object, actual: object) -> None:
        with contextlib.suppress(distance.IncomparableError), np.errstate(all="ignore"):
            for name, wanted, got in distance.tensors(output, expected, actual):
                distance.tensor_error(wanted, got)  # It raises for what cannot be compared.
                if name in self.first_texts:
                    self._add_text(name, wanted)
                elif name in self.responses and wanted.dtype.kind == "f":
                    self.responses[name].add_probe(*distance.ordinary_values(wanted, got))
                elif name in self.responses:
                    self.responses[name].add_probe(wanted, got)

    def _add_tensor(self, set_name: str, name: str, expected: Array, actual: Array) -> None:
        if name in self.roles.amounts:
            expected = expected.astype(np.float64)
            actual = actual.astype(np.float64)
        error = distance.tensor_error(expected, actual)
        if expected.dtype.kind in "OUSV":
            self._add_text(name, expected)
            return
        if expected.dtype.kind in "iub":
            self._add_labels(set_name, name, expected, actual)
        else:
            self.answers.add(set_name, name, expected, actual)
            expected, actual = distance.ordinary_values(expected, actual)
            self._add_floats(set_name, name, expected, actual, error)
        self.responses.setdefault(name, Response()).add(expected, actual)

    def _add_text(self, name: str, expected: Array) -> None:
        first = self.first_texts.setdefault(name, expected)
        if not np.array_equal(first, expected):
            self.text_varies = True

    def _add_labels(self, set_name: str, name: str, expected: Array, actual: Array) -> None:
        is_changed = np.asarray(expected != actual)
        ranking = self.roles.rankings.get(name)
        if ranking and is_changed.any():
            scores = self.roles.ranked(set_name).get(ranking.scores)
            if scores is not None:
                rows = scores.size // scores.shape[ranking.axis]
                if expected.size % rows == 0:
                    is_changed &= ~tied(expected, actual, scores, ranking.axis, self.allowance.tie)
        count = self.labels.setdefault(name, LabelCount(name, self.allowance))
        count.add(set_name, expected, is_changed)

    def _add_floats(
        self, set_name: str, name: str, expected: Array, actual: Array, error: float
    ) -> None:
        allowance = self.allowance
        if self.answers.covers(name) or name in self.roles.caches:
            allowance = allowance.with_answers_kept
        slices = self.slices.setdefault(name, Slices(name, allowance.slice_limit))
        if error:  # Equal sets are the usual case, and cost nothing more.
            if not self.answers.is_sound(name):  # One sample of a waveform is no slice.
                slices.add(set_name, expected, actual)
            if error > self.errors.get(name, _Worst(0.0)).value:
                self.errors[name] = _Worst(error, set_name)
            cosine = distance.cosine(expected, actual, error)
            if cosine < self.cosine.value:
                self.cosine = _Worst(cosine, set_name)
        if name in self.roles.scores:
            self.classes.add(expected, actual)
        vector_cosine = least_vector_cosine(expected, actual)
        if vector_cosine is not None:
            so_far = 1 if self.vector_cosine is None else self.vector_cosine
            self.vector_cosine = min(vector_cosine, so_far)

    def agreement(self) -> Agreement:
        self.answers.finish()
        error = max(self.errors.values(), default=_Worst(0.0))
        damages = [slices.damage() for slices in self.slices.values()]
        damage = max(damages, key=lambda damage: damage.excess, default=Damage())
        labels = max(self.labels.values(), key=lambda count: count.share, default=None)
        measured = self._measurements(error, damage, labels)

        if problem := next(self._problems(damage, labels), None):
            return replace(
                measured,
                verdict="differ",
                cause=problem.cause,
                detail=problem.detail,
                worst_set=problem.set_name or measured.worst_set,
            )
        if doubt := self._doubt() or self.answers.doubt(error.value):
            return replace(measured, verdict="unproven", detail=doubt)
        return measured

    def _measurements(self, error: _Worst, damage: Damage, labels: LabelCount | None) -> Agreement:
        """All the numbers, as a match. The arguments are those of the worst outputs."""
        label_share = 0.0
        worst_set = error.set_name
        label_counts = []
        if labels:
            label_share = labels.share
            if label_share > error.value:
                worst_set = labels.worst_set
            if labels.total:
                label_counts.append(labels.counts)
        measured = Agreement(
            verdict="match",
            error=max(error.value, label_share),
            tolerance=self.allowance.tolerance,
            cosine=min(self.cosine.value, 1 - label_share),
            worst_set=worst_set,
            slice_error=damage.excess if self.slices else None,
            labels_changed=label_share if labels else None,
            top1_changed=self.classes.top1_changed,
            top5_kept=self.classes.top5_kept,
            vector_cosine=self.vector_cosine,
        )
        counts = self.answers.most_changed(label_counts)
        if counts is None:
            return measured
        return replace(
            measured, answers=counts.clear, answers_changed=counts.share, answer_counts=counts
        )

    def _error_limit(self, output: str) -> float:
        # The answers for a prompt were computed from all of its keys and values.
        vouching = self.roles.scores if output in self.roles.caches else [output]
        if any(map(self.answers.vouches_for, vouching)):
            return self.allowance.with_answers_kept.error_limit
        return self.allowance.error_limit

    def _problems(self, damage: Damage, labels: LabelCount | None) -> Iterator[_Problem]:
        """The checks that failed, with the one that says most first."""
        is_ruined = damage.excess > 1
        for answers, detail in self.answers.problems():
            # The ruined slices of a detector name the place, which says more than a count does.
            if not (is_ruined and answers.counts.kind == "detections"):
                yield _Problem("answers", detail, answers.worst_set)

        least = self.allowance.min_cosine or -1
        cosine, set_name = self.cosine
        if cosine < least:
            detail = f"on {set_name}, its cosine similarity is {cosine:.4f}, below {least:g}"
            yield _Problem("cosine", detail, set_name)

        for output in sorted(self.errors, key=lambda name: -self.errors[name].value):
            error, set_name = self.errors[output]
            if error > self._error_limit(output):
                off = f"is off by {number(error)} (relative L2 error)"
                yield _Problem("error", f"on {set_name}, output '{output}' {off}", set_name)

        for count in self.labels.values():
            if count.problem:
                yield _Problem("labels", count.problem, count.worst_set)
        if labels and 1 - labels.share < least:
            same = f"{1 - labels.share:.2%} of the labels of output '{labels.name}' stay the same"
            detail = f"only {same}, and `--min-cosine` is {least:g}"
            yield _Problem("labels", detail, labels.worst_set)

        if is_ruined:
            where = f"on {damage.set_name}, " if damage.set_name else ""
            yield _Problem("slices", where + damage.text, damage.set_name)

    def _doubt(self) -> str | None:
        """Why these inputs could not have shown an error, if they could not."""
        allowance = self.allowance
        moving = set()
        for name, response in self.responses.items():
            if response.is_evidence(allowance.tolerance):
                moving.add(name)
        if not self.text_varies:
            blank = [name for name in self.slices if self.responses[name].is_blank]
            if blank and (allowance.is_lossy or not moving):
                return f"output '{blank[0]}' is 0 or empty on all of these inputs"
            if not moving:
                return "the outputs change too little with the inputs to show an error"
        labels = sum(count.total for count in self.labels.values())
        only_labels_move = moving and moving <= self.labels.keys()
        if allowance.is_lossy and only_labels_move and labels < _FEWEST_LABELS:
            return (
                f"{counted(labels, 'label')} cannot show how many labels change; at least "
                f"{_FEWEST_LABELS} are needed"
            )
        return None
