"""ONNX Runtime on the workload's own model, with inputs and outputs bound once."""

import onnxruntime as ort

from driver.native import Workload
from driver.peers.peer import Absent, Call, Setting, is_order_free

_ONLY_FATAL_ERRORS = 4


class OnnxRuntime:
    def __init__(self, setting: Setting) -> None:
        self.version: str = ort.__version__
        self._setting = setting
        self._device = "cuda" if setting.on_card else "cpu"
        self._provider = f"{self._device.upper()}ExecutionProvider"
        if self._provider not in ort.get_available_providers():
            raise Absent(f"onnxruntime {self.version} has no {self._provider}")

    def prepare(self, workload: Workload) -> Call:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._setting.threads
        options.log_severity_level = _ONLY_FATAL_ERRORS
        session = ort.InferenceSession(workload.model(), options, providers=[self._provider])
        if self._provider not in session.get_providers():
            raise RuntimeError(f"{self._provider} did not start")

        binding, in_place = session.io_binding(), self._setting.in_place(workload)
        inputs = [
            ort.OrtValue.ortvalue_from_numpy(array.copy() if in_place else array, self._device)
            for array in workload.inputs
        ]
        for name, value in zip(workload.input_names, inputs, strict=True):
            binding.bind_ortvalue_input(name, value)
        for output in session.get_outputs():
            if in_place:
                binding.bind_ortvalue_output(output.name, inputs[0])
            else:
                binding.bind_output(output.name, self._device)

        def run() -> object:
            session.run_with_iobinding(binding)
            return inputs  # The binding does not keep their memory alive.

        by_atomics = self._setting.gpu and workload.family == "ScatterND"
        return Call(
            run,
            lambda _: list(binding.copy_outputs_to_cpu()),
            weaker=by_atomics and not is_order_free(workload),
            own_stream=True,
        )
