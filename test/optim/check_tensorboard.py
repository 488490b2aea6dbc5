"""Checks with TensorBoard's own reader that a run, and one that resumes it, log what their metrics say.

    python3 test/optim/check_tensorboard.py build/sherd

It also prints the records that monitor.c expects, as TensorBoard's own writer makes them.
"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


def print_records() -> None:
    rate = Summary(value=[Summary.Value(tag="Train/Samples/lr", simple_value=0.1)])
    start = SessionLog(status=SessionLog.START)
    for event in (
        Event(wall_time=1.5e9, file_version="brain.Event:2"),
        Event(wall_time=1.5e9, step=300, session_log=start),
        Event(wall_time=1.5e9, step=1 << 40, summary=rate),
    ):
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        print(record.getvalue().hex())


def check(command: Path, folder: Path) -> None:
    train = ["mpiexec", "-n", "2", str(command), "train", "--model", "tiny"]
    train += ["--data", str(Path(__file__).resolve()), "--metrics", "metrics"]
    train += ["--checkpoint", "saves", "--save-every", "3", "--resume"]
    train += ["--set", "gradient_accumulation_steps=2"]
    train += ["--set", "tensorboard.enabled=true", "--set", "tensorboard.job_name=run"]
    subprocess.run([*train, "--steps", "5"], cwd=folder, check=True)
    (folder / "saves/latest").write_text("global_step3")  # as if it had been killed
    subprocess.run([*train, "--steps", "6"], cwd=folder, check=True)

    rows = [json.loads(line) for line in (folder / "metrics").read_text().splitlines()]
    reader = EventAccumulator(str(folder / "run")).Reload()
    for name, key in (("train_loss", "loss"), ("lr", "lr")):
        events = reader.Scalars(f"Train/Samples/{name}")
        assert [event.step for event in events] == [4, 8, 12, 16, 20, 24], events
        for event, row in zip(events, rows, strict=True):
            assert abs(event.value - row[key]) < 1e-7 * row[key], (event, row)
    print("TensorBoard returns the logged values")


if __name__ == "__main__":
    print_records()
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(sys.argv[1]).resolve(), Path(scratch))
