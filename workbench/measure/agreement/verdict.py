"""Go through the sets once, keeping only sums, and say whether the candidate is right."""

import contextlib
from collections.abc import Collection, Iterable, Iterator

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
from workbench.results.records import Agreement, Cause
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
    """`pairs` has each set's name, the reference's outputs and the candidate's. None is kept.

    The sets named in `probes` come last. They show only whether the outputs follow the inputs.
    """
    tally, count, is_all_random = _Tally(allowance, roles or Roles()), 0, True
    for set_name, expected, actual in pairs:
        if set_name in probes:
            for name in expected.keys() - random:
                tally.add_probe(name, expected[name], actual.get(name))
            continue
        count += 1
        for name in (name for name in expected if name not in random):
            is_all_random = False
            try:
                for part, wanted, got in distance.tensors(name, expected[name], actual.get(name)):
                    with np.errstate(all="ignore"):
                        tally.add(set_name, part, wanted, got)
            except distance.IncomparableError as difference:
                detail = f"on {set_name}, output '{name}' {difference}"
                return Agreement(
                    "differ", None, allowance.tolerance, detail, None, set_name, count, cause="form"
                )
    if is_all_random:
        detail = "every output is random"
        return Agreement("unproven", None, allowance.tolerance, detail, sets=count)
    with np.errstate(all="ignore"):
        return replace(tally.agreement(), sets=count)


class _Tally:
    def __init__(self, allowance: Allowance, roles: Roles) -> None:
        self.allowance, self.roles = allowance, roles
        self.errors: dict[str, tuple[float, str]] = {}  # by output: the worst, and its set
        self.answers = AnswerTally(allowance, roles)
        self.cosine: tuple[float, str | None] = (1.0, None)
        self.vector_cosine: float | None = None
        self.classes = TopClasses(allowance.tie)
        self.labels: dict[str, LabelCount] = {}
        self.slices: dict[str, Slices] = {}
        self.responses: dict[str, Response] = {}
        self.texts: dict[str, Array] = {}
        self.text_varies = False

    def add(self, set_name: str, name: str, expected: Array, actual: Array) -> None:
        if name in self.roles.amounts:
            expected, actual = expected.astype(np.float64), actual.astype(np.float64)
        error = distance.tensor_error(expected, actual)
        if expected.dtype.kind in "OUSV":
            self.text_varies |= not np.array_equal(self.texts.setdefault(name, expected), expected)
            return
        if expected.dtype.kind in "iub":
            self._add_labels(set_name, name, expected, actual)
        else:
            self.answers.add(set_name, name, expected, actual)
            expected, actual = distance.ordinary_values(expected, actual)
            self._add_floats(set_name, name, expected, actual, error)
        self.responses.setdefault(name, Response()).add(expected, actual)

    def add_probe(self, output: str, expected: object, actual: object) -> None:
        with contextlib.suppress(distance.IncomparableError), np.errstate(all="ignore"):
            for name, wanted, got in distance.tensors(output, expected, actual):
                distance.tensor_error(wanted, got)  # It raises for what cannot be compared.
                if name in self.texts:
                    self.text_varies |= not np.array_equal(self.texts[name], wanted)
                elif name in self.responses and wanted.dtype.kind == "f":
                    self.responses[name].add_probe(*distance.ordinary_values(wanted, got))
                elif name in self.responses:
                    self.responses[name].add_probe(wanted, got)

    def _add_labels(self, set_name: str, name: str, expected: Array, actual: Array) -> None:
        is_changed = np.asarray(expected != actual)
        if is_changed.any() and (ranking := self.roles.rankings.get(name)):
            scores = self.roles.ranked(set_name).get(ranking.scores)
            if (
                scores is not None
                and expected.size % (scores.size // scores.shape[ranking.axis]) == 0
            ):
                is_changed &= ~tied(expected, actual, scores, ranking.axis, self.allowance.tie)
        count = self.labels.setdefault(name, LabelCount(name, self.allowance))
        count.add(set_name, expected, is_changed)

    def _add_floats(
        self, set_name: str, name: str, expected: Array, actual: Array, error: float
    ) -> None:
        allowance = self.allowance
        if self.answers.covers(name):
            allowance = allowance.with_answers_kept
        slices = self.slices.setdefault(name, Slices(name, allowance.slice_limit))
        if error:  # Equal sets are the usual case, and cost nothing more.
            if not self.answers.is_sound(name):  # One sample of a waveform is no slice.
                slices.add(set_name, expected, actual)
            if error > self.errors.get(name, (0, ""))[0]:
                self.errors[name] = error, set_name
            if (cosine := distance.cosine(expected, actual, error)) < self.cosine[0]:
                self.cosine = cosine, set_name
        if name in self.roles.scores:
            self.classes.add(expected, actual)
        if (least := least_vector_cosine(expected, actual)) is not None:
            self.vector_cosine = min(least, 1 if self.vector_cosine is None else self.vector_cosine)

    def agreement(self) -> Agreement:
        self.answers.finish()
        error, error_set = max(self.errors.values(), default=(0.0, None))
        damages = (each.damage() for each in self.slices.values())
        damage = max(damages, key=lambda each: each.excess, default=Damage())
        labels = max(self.labels.values(), key=lambda each: each.share, default=None)
        share = labels.share if labels else 0.0
        found = Agreement(
            "match",
            max(error, share),
            self.allowance.tolerance,
            cosine=min(self.cosine[0], 1 - share),
            worst_set=labels.worst_set if labels and share > error else error_set,
            slice_error=damage.excess if self.slices else None,
            labels_changed=share if labels else None,
            top1_changed=self.classes.top1_changed,
            top5_kept=self.classes.top5_kept,
            vector_cosine=self.vector_cosine,
        )
        of_labels = [labels.counts] if labels and labels.total else []
        if worst := self.answers.most_changed(of_labels):
            found = replace(
                found, answers=worst.clear, answers_changed=worst.share, answer_counts=worst
            )
        for cause, detail, set_name in self._problems(damage, labels):
            worst_set = set_name or found.worst_set
            return replace(found, verdict="differ", cause=cause, detail=detail, worst_set=worst_set)
        if doubt := self._doubt() or self.answers.doubt(error):
            return replace(found, verdict="unproven", detail=doubt)
        return found

    def _error_limit(self, output: str) -> float:
        is_vouched_for = self.answers.vouches_for(output)
        return (self.allowance.with_answers_kept if is_vouched_for else self.allowance).error_limit

    def _problems(
        self, damage: Damage, labels: LabelCount | None
    ) -> Iterator[tuple[Cause, str, str | None]]:
        is_ruined = damage.excess > 1
        for own, detail in self.answers.problems():
            # The ruined slices of a detector name the place, which says more than a count does.
            if not (is_ruined and own.counts.kind == "detections"):
                yield "answers", detail, own.worst_set
        least = self.allowance.min_cosine or -1
        cosine, cosine_set = self.cosine
        if cosine < least:
            yield (
                "cosine",
                f"on {cosine_set}, its cosine similarity is {cosine:.4f}, below {least:g}",
                cosine_set,
            )
        for output, (error, error_set) in sorted(self.errors.items(), key=lambda e: -e[1][0]):
            if error > self._error_limit(output):
                off = f"is off by {number(error)} (relative L2 error)"
                yield "error", f"on {error_set}, output '{output}' {off}", error_set
        for each in self.labels.values():
            if each.problem:
                yield "labels", each.problem, each.worst_set
        if labels and 1 - labels.share < least:
            same = f"{1 - labels.share:.2%} of the labels of output '{labels.name}' stay the same"
            yield "labels", f"only {same}, and `--min-cosine` is {least:g}", labels.worst_set
        if is_ruined:
            where = f"on {damage.set_name}, " if damage.set_name else ""
            yield "slices", where + damage.text, damage.set_name

    def _doubt(self) -> str | None:
        allowance = self.allowance
        blank = [name for name in self.slices if self.responses[name].is_blank]
        moving = {n for n, each in self.responses.items() if each.is_evidence(allowance.tolerance)}
        if blank and (allowance.is_lossy or not moving) and not self.text_varies:
            return f"output '{blank[0]}' is 0 or empty on all of these inputs"
        if not moving and not self.text_varies:
            return "the outputs change too little with the inputs to show an error"
        labels = sum(each.total for each in self.labels.values())
        if (
            allowance.is_lossy
            and moving
            and moving <= self.labels.keys()
            and labels < _FEWEST_LABELS
        ):
            return (
                f"{counted(labels, 'label')} cannot show how many labels change; at least "
                f"{_FEWEST_LABELS} are needed"
            )
        return None
