"""A script that uses its loader before Lightning's Trainer or Fabric runs it again as the second process."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.fabric.plugins.environments import LightningEnvironment

from noisemill.training import ShardLoader


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.trained = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.trained.append(batch.keys)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    loader = ShardLoader("data/v1", "train", 8, crop_seconds=1)
    before = len(loader), next(iter(loader)).keys
    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "plugins": [LightningEnvironment()]}
    if sys.argv[1] == "fabric":
        (job := lightning.Fabric(**options)).launch()
        trained = [batch.keys for batch in loader]
    else:
        (job := lightning.Trainer(max_epochs=1, barebones=True, **options)).fit(module := Recorder(), loader)
        trained = module.trained
    Path(f"{job.global_rank}.json").write_text(json.dumps([*before, trained]))
    job.strategy.barrier()
