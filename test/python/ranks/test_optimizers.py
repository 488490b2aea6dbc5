"""The caller's optimizers and schedulers, and the rest of what `initialize` takes."""

import argparse
import json

import pytest
import sherd
import torch
from support import (
    FP16,
    RANK,
    SGD,
    WORLD,
    adamw,
    backward_all,
    both_kinds,
    check_weights,
    config,
    loss_of,
    mlp,
    on_all_ranks,
    start,
    train,
    train_plainly,
)
from torch import optim
from torch.optim import lr_scheduler


def groups(model, **second):
    return [
        {"params": model[0].parameters()},
        {"params": model[2:].parameters(), "lr": 0.02, **second},
    ]


class Renamed(optim.AdamW):
    pass


OPTIMIZERS = {
    "Adam": lambda m: optim.Adam(
        groups(m, betas=(0.5, 0.7), eps=1e-2), eps=1e-4, weight_decay=0.1
    ),
    "AdamW": lambda m: optim.AdamW(groups(m, weight_decay=0.5), eps=1e-4, amsgrad=True),
    "subclass": lambda m: Renamed(m.parameters(), lr=torch.tensor(0.01), eps=1e-4),
    "SGD": lambda m: optim.SGD(groups(m, momentum=0.8), lr=0.1, weight_decay=0.01),
    "Nesterov": lambda m: optim.SGD(groups(m), lr=0.1, momentum=0.9, nesterov=True),
    "dampened": lambda m: optim.SGD(groups(m), lr=0.1, momentum=0.9, dampening=0.3),
    "Adagrad": lambda m: optim.Adagrad(
        groups(m), lr_decay=0.1, initial_accumulator_value=1e-4
    ),
    "part": lambda m: optim.SGD(m[2].parameters(), lr=0.1),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_pytorchs_optimizers(name):
    model = mlp()
    engine, twin = start(model, config(3), optimizer=OPTIMIZERS[name](model))
    train(engine, range(4))
    train_plainly(twin, OPTIMIZERS[name](twin), range(4))
    check_weights(engine, twin)


@pytest.mark.parametrize(
    ("decoupled", "theirs"), [(True, optim.AdamW), (False, optim.Adam)]
)
def test_deepspeeds_adam(decoupled, theirs):
    options = {"lr": 0.01, "eps": 1e-4, "weight_decay": 0.3}
    engine, twin = start(
        mlp(),
        config(2),
        optimizer=lambda p: sherd.ops.adam.DeepSpeedCPUAdam(
            p, adamw_mode=decoupled, **options
        ),
    )
    train(engine, range(2))
    train_plainly(twin, theirs(twin.parameters(), **options), range(2))
    check_weights(engine, twin)


def test_groups_for_the_configs_optimizer():
    model = mlp()
    engine, twin = start(
        model, config(1), model_parameters=groups(model, weight_decay=0.0)
    )
    train(engine, range(2))
    plain = optim.AdamW(
        groups(twin, weight_decay=0.0), lr=1e-2, weight_decay=0.1, eps=1e-4
    )
    train_plainly(twin, plain, range(2))
    check_weights(engine, twin)


@pytest.mark.parametrize("name", ["AdamW", "Nesterov"])
@pytest.mark.parametrize("is_factory", [True, False])
def test_a_scheduler_drives_rates_and_momenta(name, is_factory):
    def schedule(optimizer):
        return lr_scheduler.OneCycleLR(
            optimizer, [0.01, 0.03], total_steps=6, base_momentum=0.5
        )

    model = mlp()
    optimizer = OPTIMIZERS[name](model)
    scheduler = schedule if is_factory else schedule(optimizer)
    settings = config(2, scheduler={"type": "WarmupLR"})
    engine, twin = start(model, settings, optimizer=optimizer, lr_scheduler=scheduler)
    train(engine, range(5))
    plain = OPTIMIZERS[name](twin)
    train_plainly(twin, plain, range(5), scheduler=schedule(plain))
    check_weights(engine, twin)
    assert engine.get_lr() == [group["lr"] for group in plain.param_groups]


def test_a_skipped_step_leaves_the_schedule():
    warmup = {
        "type": "WarmupLR",
        "params": {"warmup_num_steps": 4, "warmup_type": "linear", "warmup_max_lr": 1},
    }
    engine, _ = start(mlp(), config(3, fp16=FP16, scheduler=warmup))
    rates = []
    for step in range(5):
        rates += engine.lr_scheduler.get_last_lr()
        engine.backward(loss_of(engine, step) * (1e9 if (step, RANK) == (2, 0) else 1))
        engine.step()
        assert engine.optimizer.overflow == (step == 2)
    assert rates == [0, 0, 0.25, 0.25, 0.5]
    assert (engine.global_steps, engine.skipped_steps) == (5, 1)


@both_kinds
def test_zero_grad_in_every_micro_step_loses_nothing(stage):
    engine, twin = start(mlp(), config(stage, steps=2))
    for step in range(2):
        engine.optimizer.zero_grad()
        train(engine, [step])
        backward_all(twin, step, 1 / 2)
    adamw(twin).step()
    check_weights(engine, twin)


@both_kinds
def test_the_batch_size_changes(stage):
    engine, twin = start(mlp(), config(stage, optimizer=SGD))
    engine.set_train_batch_size(12 * WORLD)
    train(engine, range(3))
    assert (engine.global_steps, engine.gradient_accumulation_steps()) == (1, 3)
    for step in range(3):
        backward_all(twin, step, 1 / 3)
    optim.SGD(twin.parameters(), lr=0.1).step()
    check_weights(engine, twin, 1e-6)


def stepped(model):
    optimizer = adamw(model)
    train_plainly(model, optimizer, [0])
    return optimizer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: optim.RMSprop(m.parameters()), "no optimizer RMSprop"),
        (
            lambda m: type("Mine", (optim.SGD,), {"step": lambda _: None})(
                m.parameters()
            ),
            "no optimizer Mine",
        ),
        (lambda m: optim.Adam(m.parameters(), maximize=True), "maximize"),
        (lambda m: optim.Adam(groups(m, amsgrad=True)), "share one `amsgrad`"),
        (lambda m: optim.Adam(mlp().parameters()), "not the model's"),
        (stepped, "state from earlier steps"),
    ],
)
def test_what_cannot_be_run_exactly_is_refused_and_nothing_lost(make, message):
    model = mlp()
    with pytest.raises(
        (NotImplementedError, ValueError, sherd.SherdError), match=message
    ):
        sherd.initialize(model=model, optimizer=make(model), config=config(3))
    assert loss_of(model, 0).isfinite()


def test_what_sherd_lacks_is_named():
    model = mlp()
    own = adamw(model)
    engine, _ = start(model, config(3), optimizer=own)
    for action, name in [
        (lambda: sherd.init_inference, "init_inference"),
        (lambda: sherd.zero.TiledLinear, "TiledLinear"),
        (
            lambda: sherd.zero.Init(zero_quantized_weights=True),
            "zero_quantized_weights",
        ),
        (engine.optimizer.state_dict, "state_dict"),
        (engine.compile, "compile"),
        (lambda: start(mlp(), config(3, optimizer={"type": "LBFGS"})), "only for C"),
        (own.step, r"engine\.step"),
    ]:
        with pytest.raises((AttributeError, RuntimeError), match=name):
            action()


def test_without_an_optimizer_an_engine_only_computes():
    settings = config(3)
    del settings["optimizer"]
    engine, twin = start(mlp(), settings)
    assert (engine.optimizer, engine.stat("optimizer_bytes")) == (None, 0)
    assert loss_of(engine, 0) == loss_of(twin, 0)
    with pytest.raises(sherd.SherdError, match="does not train"):
        engine.step()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_command_line_and_the_training_data(folder, encoding):
    settings = config(
        3, zero={"leaf_module": {"classes": ["Sequential"]}}, dataloader_drop_last=True
    )
    path = folder / f"rank {RANK}.json"
    path.write_text("// a comment\r\n" + json.dumps(settings), encoding)
    parser = sherd.add_config_arguments(argparse.ArgumentParser())
    parser.add_argument("--local_rank", type=int, default=-1)
    args = parser.parse_args(["--deepspeed", "--deepspeed_config", str(path)])
    engine, _, loader, _ = sherd.initialize(args, mlp(), training_data=range(9 * WORLD))
    assert (args.local_rank, len(engine._runtime.units), engine.config) == (
        RANK,
        1,
        settings,
    )
    with torch.device("cpu"):  # PyTorch's sampler fails with another default device
        own = [batch.tolist() for batch in loader]
    seen = [value for batches in on_all_ranks(own) for b in batches for value in b]
    assert len(set(seen)) == len(seen) == 8 * WORLD
    repeated = sherd.utils.RepeatingLoader([1, 2])
    assert [next(repeated) for _ in range(5)] == [1, 2, 1, 2, 1]
    with pytest.raises(ValueError, match="needs one config"):
        sherd.initialize(args, mlp(), config=settings)
