import pytest
from pydantic import ValidationError

from onthefly.config.training import TrainingOptions
from onthefly.training.optimizer import learning_rate
from onthefly.training.stopping import Standing

STEPPED = {"start_decay_steps": 100, "decay_steps": 50, "learning_rate_decay": 0.5}


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({}, {1: 512**-0.5 * 4000**-1.5, 4000: (512 * 4000) ** -0.5, 16000: (512 * 16000) ** -0.5}),
        ({"learning_rate": 0.001, **STEPPED}, {1: 0.001, 99: 0.001, 100: 0.0005, 149: 0.0005, 150: 0.00025}),
        ({"learning_rate": 2, "hidden_size": 64, "warmup_steps": 4}, {4: 0.125}),
        ({"decay_method": "noamwd", "hidden_size": 64, "warmup_steps": 4, **STEPPED}, {4: 1 / 16, 100: 1 / 160}),
        ({"decay_method": "rsqrt", "learning_rate": 1, "warmup_steps": 16}, {1: 0.25, 16: 0.25, 100: 0.1}),
        ({"decay_method": "linear", "learning_rate": 1, "warmup_steps": 4, "train_steps": 13}, {2: 0.5, 4: 1, 13: 0.1}),
        ({"optim": "sgd"}, {1: 1, 50000: 0.5}),
    ],
)
def test_schedules_follow_their_formulas(keys, rates):
    assert {step: learning_rate(TrainingOptions(**keys), step) for step in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"encoder_type": "brnn"}, 'does not have "brnn"'),
        ({"optim": "adamw8bit"}, 'does not have "adamw8bit"'),
        ({"hidden_size": 512, "word_vec_size": 300}, "one width"),
        ({"hidden_size": 100}, "multiple of 8"),
        ({"dropout": [0.3, 0.1]}, "dropout_steps"),
        ({"update_vocab": True, "train_from": "a.pt"}, "reset_optim"),
    ],
)
def test_what_cannot_work_is_refused_by_name(keys, message):
    with pytest.raises(ValidationError, match=message):
        TrainingOptions(**keys)


def test_worse_and_mixed_validations_are_counted_apart():
    standing, exhausted = Standing(), []
    for step, (ppl, accuracy) in enumerate([(9, 50), (10, 40), (8, 60), (7, 55), (9, 55), (9, 50)]):
        standing.enter(step, {"ppl": ppl, "accuracy": accuracy})
        exhausted.append(standing.exhausts(2))
    assert exhausted == [False] * 5 + [True]
    assert standing.best_step == 3
