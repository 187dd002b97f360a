import runpy

import pytest
from programs import ROOT

wrong_includes = runpy.run_path(str(ROOT / "scripts/layers.py"))["wrong_includes"]


@pytest.mark.parametrize(
    ("source", "included", "reason"),
    [
        ("backend/trace/a.cc", '"backend/ops/op.h"', None),
        ("backend/runtime/a.cc", '"core/dim.h"', None),
        ("graph/authoring/a.cc", "<onnx/onnx_pb.h>", None),
        ("cli/a.cc", '"winnow/session.h"', None),
        ("backend/executor/a.h", '"backend/schedule/segment.h"', "does not use backend/schedule"),
        ("backend/tools/diff/a.cc", '"backend/c_api/values.h"', "does not use backend/c_api"),
        ("cuda_kernels/select/a.cu", '"graph/ir.h"', "cuda_kernels does not use graph"),
        ("graph/a.cc", '"graph/authoring/expr.h"', "does not use graph/authoring"),
        ("backend/session/a.cc", "<google/protobuf/message.h>", "only graph/ sees protobuf"),
        ("python/bindings/a.cc", '"core/errors.h"', "only the public API"),
        ("core/a.cc", '"tests/gpusim/counters.h"', "does not use its clients"),
        ("backend/a.cc", "<vector>", "no layer"),
    ],
)
def test_includes_point_one_way(tmp_path, source, included, reason):
    path = tmp_path / source
    path.parent.mkdir(parents=True)
    path.write_text(f"#include {included}\n")
    found = wrong_includes(tmp_path, [path])
    assert [reason in line for line in found] == ([True] if reason else [])
