"""One run's bonus: it scores transitions, trains its method when that is due, and saves its state."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th

from sb3_novelty.bonus.attributes import Attributes
from sb3_novelty.bonus.episodic import EPISODIC_TERMS
from sb3_novelty.bonus.experience import ReplayReader, Ring
from sb3_novelty.bonus.formula import Formula, Shuffler
from sb3_novelty.bonus.methods.base import BATCH_SIZE
from sb3_novelty.bonus.migration import FORMAT_VERSION, upgraded
from sb3_novelty.bonus.spec import BonusSpec
from sb3_novelty.bonus.task import Step, Task, Transitions, fit_size

_CALIBRATION_BATCHES = 16


@dataclasses.dataclass
class Clock:
    """All in steps over all envs, so that the number of envs changes no cadence."""

    steps: int = 0
    fitted_at: int = 0
    fitted_on: int = 0  # transitions at hand then
    updated_at: int = 0
    fits: int = 0
    updates: int = 0


class Bonus:
    """
    :param seed: The algorithm's seed. Without one, the bonus follows NumPy's global seed, and leaves it as it is.
    :param off_policy: Whether the algorithm is, which decides how often the method is updated.
    """

    def __init__(
        self, spec: BonusSpec, task: Task, experience: Ring | ReplayReader, n_envs: int, seed: int | None, off_policy: bool
    ) -> None:
        self.spec, self.task, self.experience = spec, task, experience
        options, defaults = spec.options, task.defaults
        self.options = dataclasses.replace(
            options,
            scale=options.scale or ("quantile" if spec.episodic else "excess"),
            update_every=options.update_every or (defaults.update_every_off_policy if off_policy else defaults.update_every),
            settle_steps=defaults.settle_steps if options.settle_steps is None else options.settle_steps,
        )
        self.is_fitting = False
        global_key = np.random.get_state(legacy=False)["state"]["key"]
        self._rng = np.random.default_rng(global_key if seed is None else seed)
        self.formula = Formula(self.options, defaults)
        self.shuffler = Shuffler(self._rng, n_envs)
        self.clock = Clock()
        self.losses: dict[str, float] = {}
        self._first_errors: list[float] | None = None
        self.episodic = EPISODIC_TERMS[spec.episodic](**spec.episodic_settings) if spec.episodic else None
        self._build_method(spec.method_settings)

    def _build_method(self, settings: dict[str, Any]) -> None:
        self.method_settings = settings
        with self.own_randomness():
            self.method = self.spec.method_class(self.task, **settings).to(self.task.device).eval()
        self._attributes = Attributes(self.method)

    @contextmanager
    def own_randomness(self, seed: int | None = None) -> Iterator[None]:
        """Swap the global generators, on which replay sampling, dropout and layer init draw, for the bonus's own.

        :param seed: For work that must not move the bonus's own generator either.
        """
        device = self.task.device
        agent_state = np.random.get_state()
        with th.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            seed = int(self._rng.integers(2**32)) if seed is None else seed
            np.random.seed(seed)
            th.default_generator.manual_seed(seed)
            if device.type != "cpu":
                # Only this device's generator is put back afterwards, so no other may be seeded.
                th.get_device_module(device).set_rng_state(th.Generator(device).manual_seed(seed).get_state(), device)
            try:
                yield
            finally:
                np.random.set_state(agent_state)

    def intrinsic_rewards(self, step: Step) -> np.ndarray:
        """The bonuses for one step of every env: 0 until the method has been fitted."""
        self._remember(step)
        self.formula.note_rewards(step.rewards)
        self.clock.steps += len(step.rewards)
        (errors, factors), bonuses = self.errors_and_factors(step), np.zeros(len(step.rewards))
        if self.clock.fits and step.complete.any():
            self._calibrate(errors[step.complete], factors[step.complete])
            scaled = self.formula((errors * factors)[step.complete])
            bonuses[step.complete] = self.shuffler(scaled) if self.options.shuffle else scaled
        return bonuses

    def _calibrate(self, errors: np.ndarray, factors: np.ndarray) -> None:
        """Stored transitions have no episodic factors. If real ones do, the first of those after a fit set the scale."""
        if self._first_errors is not None and (self._first_errors or (factors != 1).any()):
            self._first_errors += (errors * factors).tolist()
            self.formula.restart_normaliser(np.array(self._first_errors))
            if len(self._first_errors) >= _CALIBRATION_BATCHES * BATCH_SIZE:
                self._first_errors = None

    @th.no_grad()
    def errors_and_factors(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """The method's errors, and the episodic factors on them. Call this once for each real step, in order."""
        count = len(step.rewards)
        errors = self.errors(step.transitions) if self.clock.fits else np.zeros(count)
        own = self.method.observe(step)
        factors = np.ones(count) if own is None else self._checked(own, count, "observe")
        if self.episodic is not None and (self.clock.fits or not self.episodic.uses_features):
            factors = factors * self._checked(self.episodic.factors(step, self.method.features), count, "features")
        return errors, factors

    def _remember(self, step: Step) -> None:
        if step.complete.all():
            self.experience.add(step.transitions)
            return
        if not isinstance(replay := self.experience, Ring):
            # The algorithm is about to store a transition that spans a reset, and nothing in its buffer will say so.
            self.experience = Ring(self.task)
            with self.own_randomness():
                while len(self.experience) < min(len(replay), self.experience.capacity):
                    self.experience.add(replay.sample(BATCH_SIZE))
        self.experience.add(Transitions(*(column[step.complete] for column in step.transitions)))

    def train(self, warm_up: int) -> None:
        """Do the fit or the updates that are due. The first fit waits for ``warm_up`` transitions."""
        clock, every = self.clock, self.options.update_every
        assert every is not None
        # After a resume the experience may be empty; a fit on a few frames would spoil a good encoder.
        if self._fit_is_due() and len(self.experience) >= min(
            max(warm_up, clock.fitted_on, BATCH_SIZE), self.experience.capacity
        ):
            self._fit_or_undo(every)
        elif clock.fits and clock.steps - clock.updated_at >= every and len(self.experience):
            owed = (clock.steps - clock.updated_at) // every
            with self.own_randomness():
                self._update(owed)
            clock.updated_at += owed * every
            clock.updates += owed

    def _fit_is_due(self) -> bool:
        clock, options = self.clock, self.options
        settling = clock.fitted_at < (options.settle_steps or 0) and clock.steps >= 4 * clock.fitted_at
        return not clock.fits or settling or clock.steps - clock.fitted_at >= (options.retrain_every or math.inf)

    def _fit_or_undo(self, update_every: int) -> None:
        """A fit that is cut short leaves the bonus as it was, so a checkpoint then is sound."""
        before = deepcopy(self.get_state())
        try:
            self.is_fitting = True
            self._fit(update_every)
            self.is_fitting = False
        except BaseException:
            self.is_fitting = False
            self.set_state(before)
            raise

    def _fit(self, update_every: int) -> None:
        self.losses.clear()
        with self.own_randomness():
            self._note(self.method.fit(self.experience))
            # A new encoder is a new code space: catch up on the updates before anything is scored in it.
            self._update(math.ceil(fit_size(self.experience) / update_every))
            known = [self.errors(self.experience.sample(BATCH_SIZE)) for _ in range(_CALIBRATION_BATCHES)]
        self.formula.restart_normaliser(np.concatenate(known))
        # The largest error so far is always a real step's, and a restart would forget it.
        self._first_errors = None if self.options.scale == "max" else []
        if self.episodic is not None and self.episodic.uses_features:
            self.episodic.memories.clear()
        clock = self.clock
        self.clock = dataclasses.replace(
            clock, fitted_at=clock.steps, updated_at=clock.steps, fitted_on=len(self.experience), fits=clock.fits + 1
        )

    def _update(self, count: int) -> None:
        self.method.train()
        for _ in range(count):
            self._note(self.method.update(self.experience.sample(BATCH_SIZE)))
        self.method.eval()

    def _note(self, losses: dict[str, float]) -> None:
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise self._diverged(f"{name} is {loss}")
            # One batch's loss is too noisy to read, so keep an average over about the last 50.
            self.losses[name] = 0.98 * self.losses.get(name, loss) + 0.02 * loss

    def errors(self, batch: Transitions) -> np.ndarray:
        with th.no_grad():
            return self._checked(self.method.errors(batch), len(batch.actions), "errors")

    def _checked(self, values: Any, count: int, source: str) -> np.ndarray:
        values = np.asarray(values)
        if values.shape != (count,):
            owner = type(self.method).__name__
            raise ValueError(f"{owner}.{source} must give one number a transition, not shape {values.shape}.")
        if not all(0 <= value < math.inf for value in values.tolist()):
            raise self._diverged(f"values from {source} are not all finite and at least 0: {values}")
        return values

    def _diverged(self, symptom: str) -> FloatingPointError:
        return FloatingPointError(
            f"The run stops at step {self.clock.steps:,}, because the bonus's {symptom}. Look for NaN or infinite "
            f"observations, or lower the learning_rate of method {self.spec.method_name!r}."
        )

    def _identity(self) -> dict[str, Any]:
        """What a saved state is only good for."""
        return {
            "method": self.spec.method_name,
            "episodic term": self.spec.episodic,
            "scale": self.options.scale,
            "observation shape": self.task.observation_shape,
            "action size": self.task.action_size,
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "identity": self._identity(),
            "clock": dataclasses.asdict(self.clock),
            "formula": self.formula.get_state(),
            "first_errors": deepcopy(self._first_errors),
            "shuffle_pool": self.shuffler.pool,
            "rng": self._rng.bit_generator.state,
            "losses": self.losses,
            "method": self.method.get_state() if self.clock.fits else None,
            "attributes": self._attributes.get_state(),
            "episodic": self.episodic and self.episodic.get_state(),
            "from_ring": isinstance(self.experience, Ring),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        state = upgraded(state)
        if self.spec.options.scale is None:
            self.options = dataclasses.replace(self.options, scale=state["identity"]["scale"])
            self.formula = Formula(self.options, self.task.defaults)
        cure = (
            "Give the wrapper the settings that it had (the run's sb3_novelty.json lists them, and the Michigan paper's are "
            "in dqn_ae_report.yml and dqn_dae_report.yml), or start a new bonus with `del model.sb3_novelty_bonus`."
        )
        for name, value in self._identity().items():
            if state["identity"][name] != value:
                raise ValueError(f"The saved bonus has {name} {state['identity'][name]!r}, and this one has {value!r}. {cure}")
        if state["method"] is not None:
            given, shown = self.spec.method_settings, self.method.settings_in(state["method"])
            if left_open := {name: value for name, value in shown.items() if name in given and given[name] is None}:
                self._build_method({**given, **left_open})
            try:
                self.method.set_state(state["method"])
            except RuntimeError as error:
                raise ValueError(
                    f"The saved bonus has another architecture or networks of other sizes than this one. {cure}"
                ) from error
        self._attributes.set_state(state["attributes"])
        if self.episodic is not None:
            self.episodic.set_state(state["episodic"])
        if state["from_ring"] and not isinstance(self.experience, Ring):
            self.experience = Ring(self.task)
        self.clock = Clock(**state["clock"])
        self.formula.set_state(state["formula"])
        self._first_errors = deepcopy(state["first_errors"])
        self.shuffler.pool = state["shuffle_pool"].copy()
        self._rng.bit_generator.state = state["rng"]
        self.losses = dict(state["losses"])
