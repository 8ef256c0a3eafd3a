"""Leave autograd's anomaly detection off."""

from __future__ import annotations

from typing import Any

import torch

from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    switch = torch.set_anomaly_enabled

    def stay_off(is_on: bool, *args: Any, **kwargs: Any) -> None:
        if is_on:
            base.note_place(places.NEEDLESS_CALL)
        switch(False, *args, **kwargs)

    vars(torch)["set_anomaly_enabled"] = stay_off
