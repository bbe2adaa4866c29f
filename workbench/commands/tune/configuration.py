"""One way to run a model: all that a recipe needs to know."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from workbench.commands.tune.batching import Batching
from workbench.convert.variants import ModelVariant
from workbench.measure.candidates import Target

Saved = Literal["context", "cache", "optimized"]
StepKind = Literal["provider", "repair", "conversion", "setting", "saved", "reuse"]


@dataclass(frozen=True)
class TuningStep:
    """One way in which a configuration differs from the defaults."""

    name: str
    kind: StepKind = "setting"
    model: str | None = None  # the one that it is for, in a program with several

    @property
    def title(self) -> str:
        """The step as the user reads it."""
        if self.model:
            return f"{self.name} for {self.model}"
        return self.name


@dataclass(frozen=True)
class Configuration:
    """A model, a provider with its options, and the way in which the session is called."""

    target: Target
    model: ModelVariant
    steps: tuple[TuningStep, ...] = ()
    is_lossy: bool = False
    binds: bool = False  # fixed device buffers
    saved: Saved | None = None  # what is kept from one start to the next
    batch: int = 1  # how many of the user's inputs share a run
    batching: Batching | None = None
    callers: int = 1

    @property
    def is_bound(self) -> bool:
        """Whether it uses IO binding. A captured graph needs that too, whoever asked for it."""
        return self.binds or self.target.captures

    @property
    def takes_one_shape(self) -> bool:
        """Whether it accepts only the input shapes that it was tuned with."""
        return self.is_bound or self.model.has_fixed_shapes or self.target.fixes_shapes

    def adds_session_option(self, key: str, defaults: "Configuration") -> bool:
        """Say whether it sets a session option that `defaults` leave alone."""
        return key in self.target.session_options and key not in defaults.target.session_options

    def changed(self, name: str, kind: StepKind = "setting", **changes: Any) -> "Configuration":
        """Return a copy with one more step, which changes these fields."""
        steps = (*self.steps, TuningStep(name, kind))
        return dataclasses.replace(self, steps=steps, **changes)

    def with_model(self, names: tuple[str, ...], model: ModelVariant) -> "Configuration":
        """Return a copy with a converted model, whose steps replace any earlier conversion."""
        steps = [step for step in self.steps if step.kind != "conversion"]
        steps += [TuningStep(name, "conversion") for name in names]
        has_lossy_option = self.is_lossy and not self.model.is_lossy
        is_lossy = model.is_lossy or has_lossy_option
        return dataclasses.replace(self, steps=tuple(steps), model=model, is_lossy=is_lossy)

    def on_top(
        self, name: str, model: ModelVariant, kind: StepKind = "conversion"
    ) -> "Configuration":
        """Return a copy with one more step, whose model was made from this one's."""
        return self.changed(name, kind, model=model, is_lossy=self.is_lossy or model.is_lossy)

    def with_options(self, name: str, given: dict[str, Any], **changes: Any) -> "Configuration":
        """Return a copy with one more step, which sets these provider options."""
        target = dataclasses.replace(self.target, options={**self.target.options, **given})
        return self.changed(name, target=target, **changes)

    def with_session(self, name: str, given: dict[str, Any], **changes: Any) -> "Configuration":
        """Return a copy with one more step, which sets these session options."""
        options = {**self.target.session_options, **given}
        target = dataclasses.replace(self.target, session_options=options)
        return self.changed(name, target=target, **changes)
