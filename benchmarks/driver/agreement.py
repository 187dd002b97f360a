"""Whether a peer has computed the same thing as winnow's reference kernels."""

import numpy as np

from driver.native import TAILS, Array, Workload

# Peers round an overlap differently, or shift boxes by class, which can flip one at the threshold.
_MOST_FLIPPED_BOXES = 0.01


def disagreement(workload: Workload, outputs: list[Array]) -> str | None:
    expected = workload.expected()
    if len(outputs) != len(expected):
        return f"{len(outputs)} outputs for {len(expected)}"
    if workload.family == "NonMaxSuppression":
        theirs, ours = ({tuple(row) for row in rows[0].tolist()} for rows in (outputs, expected))
        flipped = len(theirs ^ ours)
        return (
            f"{flipped} of {len(ours)} boxes" if flipped > _MOST_FLIPPED_BOXES * len(ours) else None
        )

    for at, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if actual.shape != wanted.shape:
            return f"output {at} has shape {actual.shape} for {wanted.shape}"
        if workload.family == "TopK" and at == 1:  # A tie may go to any index.
            actual = np.take_along_axis(workload.inputs[0], actual, workload.integer("axis"))
            wanted = expected[0]
        is_rounded = workload.family in TAILS and wanted.dtype.kind == "f"
        agrees = (
            np.isclose(actual, wanted, rtol=1e-4, atol=1e-3) if is_rounded else actual == wanted
        )
        if not agrees.all():
            return f"{np.count_nonzero(~agrees)} of {agrees.size} elements of output {at}"
    return None
