"""JAX, with each workload compiled by jit."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driver.native import Workload
from driver.peers.peer import OPERATORS, Absent, Call, Setting, is_order_free, slices


def _function(workload: Workload) -> Callable[..., Any] | None:
    match workload.family:
        case "Gather":
            return functools.partial(jnp.take, axis=workload.integer("axis"), mode="clip")
        case "GatherND":
            return lambda data, indices: data[tuple(indices.T)]
        case "ScatterND":
            reduction = workload.parameters["reduction"]
            method = {"none": "set", "mul": "multiply"}.get(reduction, reduction)
            return lambda data, indices, updates: getattr(data.at[tuple(indices.T)], method)(
                updates
            )
        case "TopK":
            k, axis = workload.integer("k"), workload.integer("axis")
            return lambda data: [
                jnp.moveaxis(part, -1, axis)
                for part in jax.lax.top_k(jnp.moveaxis(data, axis, -1), k)
            ]
        case "CumSum":
            return functools.partial(jnp.cumsum, axis=workload.integer("axis"))
        case "Slice":
            return lambda data: data[slices(workload)]
    return OPERATORS.get(workload.family)


class Jax:
    def __init__(self, setting: Setting) -> None:
        self.version: str = jax.__version__
        self._setting = setting
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # It shares the card.
        jax.config.update("jax_enable_x64", True)
        try:
            self._device = jax.devices("gpu" if setting.on_card else "cpu")[0]
        except RuntimeError as error:
            raise Absent(f"jax {self.version} has no GPU") from error

    def prepare(self, workload: Workload) -> Call | None:
        function = _function(workload)
        if function is None:
            return None
        in_place = self._setting.in_place(workload)
        compiled = jax.jit(function, donate_argnums=[0] if in_place else [])
        inputs = [jax.device_put(array.copy(), self._device) for array in workload.inputs]

        def run() -> Any:
            result = jax.block_until_ready(compiled(*inputs))
            if in_place:
                inputs[0] = result
            return result

        return Call(
            run,
            lambda result: [np.array(part) for part in jax.tree.leaves(result)],
            weaker=workload.family == "ScatterND" and not is_order_free(workload),
            own_stream=True,
        )
