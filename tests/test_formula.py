import numpy as np
import pytest

from sb3_novelty.bonus.defaults import LARGE, SMALL
from sb3_novelty.bonus.formula import Formula, Shuffler
from sb3_novelty.bonus.options import BonusOptions

PRESET = {"beta": 0.05, "scale": "max", "decay_constant": 0.9}


def test_the_presets_form_gives_hand_worked_values():
    formula = Formula(BonusOptions(**PRESET, decay_period=50_000))
    assert formula(np.array([2.0, 4.0])) == pytest.approx([1 / 36, 1 / 18])
    formula.steps = 49_999
    assert formula(np.array([1.0])) == pytest.approx([1 / 72])
    assert formula(np.array([1.0])) == pytest.approx([1 / 144])
    assert formula(np.array([8.0])) == pytest.approx([1 / 36])


def test_the_literal_form_gives_hand_worked_values():
    formula = Formula(BonusOptions(**PRESET, decay_period=1, power=2))
    given = [formula(np.array([error]))[0] for error in (4.0, 2.0, 1.0)]
    assert given == pytest.approx([0.05 / 0.81, 0.05 * 0.25 / 3.24, 0.05 * 0.0625 / 7.29])


@pytest.mark.parametrize("scale", ["max", "quantile"])
def test_errors_of_zero_give_a_finite_bonus(scale):
    formula = Formula(BonusOptions(beta=2, scale=scale))
    formula.restart_normaliser(np.zeros(8))
    assert [formula(np.array([error]))[0] for error in (0.0, 0.0, 3.0, 0.0)] == [0, 0, 2, 0]


@pytest.mark.parametrize("scale", ["max", "quantile", "excess", "std", "none"])
def test_bonuses_permute_with_the_envs(scale):
    rng = np.random.default_rng(0)
    straight, permuted, order = Formula(BonusOptions(scale=scale)), Formula(BonusOptions(scale=scale)), rng.permutation(8)
    for errors in rng.lognormal(size=(300, 8)):
        assert np.array_equal(straight(errors)[order], permuted(errors[order]))


@pytest.mark.parametrize("when", [0, 10, 2000])
def test_one_error_100_times_the_usual_moves_later_bonuses_by_under_a_tenth(when):
    errors = np.random.default_rng(0).lognormal(sigma=0.5, size=(4000, 1))
    spiked = errors.copy()
    spiked[when] = 100

    def later_bonuses(stream, **options):
        formula = Formula(BonusOptions(**{"scale": "quantile", **options}))
        formula.restart_normaliser(errors[-512:])
        return np.array([formula(error) for error in stream])[when + 1 :]

    np.testing.assert_allclose(later_bonuses(spiked), later_bonuses(errors), rtol=0.1)
    assert later_bonuses(spiked, scale="max").mean() < 0.2 * later_bonuses(errors, scale="max").mean()


def test_the_normaliser_follows_a_high_quantile():
    formula, rng = Formula(BonusOptions(scale="quantile")), np.random.default_rng(0)
    for level in (50, 1):
        for errors in level * rng.exponential(size=(500, 100)):
            formula(errors)
        assert formula.normaliser == pytest.approx(level * np.log(100), rel=0.25)


def test_the_quantile_scale_gives_beta_at_the_normaliser_and_at_most_ten_times_that():
    formula = Formula(BonusOptions(beta=0.1, scale="quantile"))
    formula.restart_normaliser(np.full(8, 4.0))
    assert formula.bonuses(np.array([1.0, 4.0, 20.0, 4000.0])) == pytest.approx([0.025, 0.1, 0.5, 1.0])


def test_shuffling_gives_the_same_bonuses_at_other_times():
    shuffler, bonuses = Shuffler(np.random.default_rng(0), 4), np.arange(1.0, 8001).reshape(-1, 4)
    given = np.array([shuffler(row) for row in bonuses])
    everything = np.concatenate([given.ravel(), shuffler.pool])
    assert np.array_equal(np.sort(everything[everything > 0]), bonuses.ravel())
    assert (given < bonuses).all()


def test_the_excess_scale_gives_hand_worked_values():
    formula = Formula(BonusOptions(beta=0.1, scale="excess"))
    formula.restart_normaliser(np.array([1.0] * 95 + [4.0] * 5))
    assert formula.bonuses(np.array([0.5, 1.0, 3.0, 4000.0])) == pytest.approx([0, 0, 0.05, 1.0])
    on_frames = Formula(BonusOptions(beta=1, scale="excess"), LARGE)
    on_frames.restart_normaliser(np.array([1.0] * 95 + [4.0] * 5))
    assert on_frames.bonuses(np.array([0.5, 1.0, 4.0, 99.0])) == pytest.approx([0, 0, 0.5, 1.25**0.5 - 0.5])


def test_the_excess_scale_gives_next_to_nothing_for_staying_alive_among_errors_that_are_all_alike():
    formula, errors = Formula(BonusOptions(beta=1, scale="excess")), np.random.default_rng(0).normal(50, 2, (3000, 4))
    formula.restart_normaliser(np.zeros(8))
    bonuses = np.array([formula(row) for row in errors])[-500:]
    assert (bonuses == 0).mean() == pytest.approx(SMALL.excess.floor_quantile, abs=0.03) and bonuses.mean() < 0.01


@pytest.mark.parametrize("n_envs", [1, 8])
def test_the_excess_scale_gives_way_while_reward_flows_and_not_to_a_cost(n_envs):
    def room_after(reward, steps):
        for _ in range(steps // n_envs):
            formula.note_rewards(np.full(n_envs, reward))
        return formula.room

    formula = Formula(BonusOptions(beta=0.1, scale="excess"))
    assert room_after(-1.0, 800) == 1
    assert room_after(0.1 * SMALL.excess.give_way_at, 60_000) == pytest.approx(0.25, abs=0.01)
    assert room_after(0.0, 60_000) == pytest.approx(1, abs=0.01)
    assert room_after(1.0, 800) < 0.01


@pytest.mark.parametrize("n_envs", [1, 8, 48])
def test_on_frames_only_the_first_steps_reward_shrinks_the_bonus_for_good_even_across_a_resume(n_envs):
    def room_long_after(first_step, last_step):
        formula = Formula(BonusOptions(scale="excess"), LARGE)
        for step in range(0, 120_000, n_envs):
            if step == 4800:
                state, formula = formula.get_state(), Formula(BonusOptions(scale="excess"), LARGE)
                formula.set_state(state)
            formula.note_rewards(np.full(n_envs, 0.003 * (first_step <= step < last_step)))
        return formula.room

    # Ten times 0.003 is the rate that quarters the bonus.
    assert room_long_after(0, 20_000) == pytest.approx(0.25, abs=1e-4)
    assert room_long_after(10_000, 20_000) == pytest.approx(1, abs=1e-4)


def test_std_divides_by_the_deviation_so_far_and_none_leaves_errors_as_they_are():
    errors = np.random.default_rng(0).lognormal(size=(50, 4))
    errors[-1, 0] = 1000
    by_std, as_they_are = Formula(BonusOptions(beta=2, scale="std")), Formula(BonusOptions(beta=2, scale="none"))
    for step, row in enumerate(errors, 1):
        assert by_std(row) == pytest.approx(2 * row / errors[:step].std()) and as_they_are(row) == pytest.approx(2 * row)
