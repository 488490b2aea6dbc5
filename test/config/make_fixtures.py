"""Records DeepSpeed's own schedules and loss scales for test/optim/schedule.

Needs torch and deepspeed:  DS_ACCELERATOR=cpu python test/config/make_fixtures.py
"""

import importlib
import json
from pathlib import Path
from typing import Any
from unittest import mock

# Imported by name so that type checking needs neither package.
torch = importlib.import_module("torch")
deepspeed = importlib.import_module("deepspeed")
lr_schedules = importlib.import_module("deepspeed.runtime.lr_schedules")
loss_scaler = importlib.import_module("deepspeed.runtime.fp16.loss_scaler")

Record = dict[str, Any]

UPDATES = 16
GROUP_RATES = [0.5, 0.125]
CYCLE: Record = {"cycle_min_lr": 0.25, "cycle_max_lr": 1, "cycle_first_step_size": 4}
WARMUP: Record = {"warmup_num_steps": 4}

SCHEDULES: list[tuple[str, Record]] = [
    ("WarmupLR", {}),
    ("WarmupLR", {"warmup_num_steps": 1}),
    ("WarmupLR", WARMUP | {"warmup_min_lr": 0.1, "warmup_max_lr": [1, 2]}),
    ("WarmupLR", WARMUP | {"warmup_type": "linear"}),
    ("WarmupDecayLR", WARMUP | {"total_num_steps": 12}),
    ("WarmupDecayLR", WARMUP | {"total_num_steps": 4, "warmup_min_lr": [1e-4, 2e-4]}),
    ("WarmupDecayLR", WARMUP | {"total_num_steps": 30, "last_batch_iteration": 1}),
    ("WarmupCosineLR", WARMUP | {"total_num_steps": 12}),
    ("WarmupCosineLR", WARMUP | {"total_num_steps": 4, "warmup_type": "linear"}),
    ("WarmupCosineLR", WARMUP | {"total_num_steps": 9, "warmup_min_ratio": 0.2}),
    ("WarmupCosineLR", WARMUP | {"total_num_steps": 9, "cos_min_ratio": 0.1}),
    ("LRRangeTest", {}),
    ("LRRangeTest", {"lr_range_test_min_lr": [1, 2], "lr_range_test_step_rate": 5}),
    ("LRRangeTest", {"lr_range_test_step_size": 3, "lr_range_test_staircase": True}),
    ("OneCycle", CYCLE),
    ("OneCycle", CYCLE | {"cycle_second_step_size": 7, "cycle_momentum": False}),
    ("OneCycle", CYCLE | {"cycle_first_stair_count": 2, "cycle_min_mom": [0.5, 0.6]}),
    ("OneCycle", CYCLE | {"cycle_second_stair_count": 3, "cycle_max_mom": 0.95}),
    ("OneCycle", CYCLE | {"decay_step_size": 2, "decay_lr_rate": 0.5}),
    ("OneCycle", CYCLE | {"decay_step_size": 3, "decay_mom_rate": 0.01}),
]

# Initial power, window, minimum, hysteresis, consecutive; "x" marks an overflow.
SCALERS: list[tuple[int, int, int, int, bool, str]] = [
    (4, 2, 1, 2, False, "xxx.....xx"),
    (4, 3, 1, 1, False, "........x....xx.x.......xxxxxxxx"),
    (6, 4, 3, 3, False, "x.x.x.x......x.x.xxxxxxxxxx"),
    (6, 4, 3, 3, True, "x.x.xx.xxx......xxxx.xxxxxxxxxx"),
    (1, 1, 1, 0, False, "..xxx...x"),
]


def record_schedule(name: str, parameters: Record) -> Record:
    groups: list[Record] = [{"params": [torch.zeros(1)], "lr": r} for r in GROUP_RATES]
    optimizer = torch.optim.Adam(groups)
    scheduler = getattr(lr_schedules, name)(optimizer, **parameters)
    if "last_batch_iteration" in parameters:
        # Such a scheduler leaves the optimizer's rate alone until its first step.
        scheduler.step(parameters["last_batch_iteration"])
    rates = []
    for _ in range(UPDATES):
        rates.append([[group["lr"], *group["betas"]] for group in groups])
        scheduler.step()
    config = {"scheduler": {"type": name, "params": parameters}}
    return {"config": config, "group_rates": GROUP_RATES, "rates": rates}


def record_scaler(
    power: int, window: int, minimum: int, hysteresis: int, refill: bool, steps: str
) -> Record:
    scaler = loss_scaler.DynamicLossScaler(
        2**power, window, minimum, hysteresis, refill
    )
    scales: list[float | None] = []
    for step in steps:
        try:
            scaler.update_scale(step == "x")
        except Exception as error:
            if "already at minimum" not in str(error):
                raise
            scales.append(None)
            break
        scales.append(scaler.cur_scale)
    fp16 = {
        "enabled": True,
        "initial_scale_power": power,
        "loss_scale_window": window,
        "min_loss_scale": minimum,
        "hysteresis": hysteresis,
        "consecutive_hysteresis": refill,
    }
    return {"config": {"fp16": fp16}, "steps": steps, "scales": scales}


def main() -> None:
    records = [record_schedule(*case) for case in SCHEDULES]
    # Only rank 0 logs, and asking for the rank would need a process group.
    with mock.patch.object(loss_scaler.dist, "get_rank", return_value=1):
        records += [record_scaler(*case) for case in SCALERS]
    lines = ",\n".join(json.dumps(record, separators=(",", ":")) for record in records)
    Path(__file__).with_name("fixtures.json").write_text(
        f'{{"deepspeed":"{deepspeed.__version__}","cases":[\n{lines}\n]}}\n'
    )


if __name__ == "__main__":
    main()
