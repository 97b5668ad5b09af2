"""OpenVINO's bindings, used from several threads of a new process."""

import subprocess
import sys

import numpy as np

CONCURRENT_READS = """
import operator, sys, threading
from functools import partial
from mvpipe.features.openvino_engine import compile_model

tensor = compile_model(sys.argv[1]).create_infer_request().get_input_tensor()
barrier = threading.Barrier(2)
# No bytecode runs between these calls, so a GIL request made during `sum` is served in `data`.
calls = [partial(sum, range(5_000_000)), partial(getattr, tensor, "data")]

def read_tensor():
    barrier.wait()
    list(map(operator.call, calls))

threading.Thread(target=read_tensor).start()
read_tensor()
"""


def test_first_concurrent_tensor_reads_do_not_deadlock(tmp_path):
    from mvpipe.features.openvino_engine import ov

    parameter = ov.opset13.parameter([1], np.float32)
    ov.save_model(ov.Model([ov.opset13.relu(parameter)], [parameter]), tmp_path / "model.xml")
    command = [sys.executable, "-c", CONCURRENT_READS, tmp_path / "model.xml"]
    subprocess.run(command, check=True, timeout=30)
