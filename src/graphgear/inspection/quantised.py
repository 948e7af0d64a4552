"""What --quantise did, in words."""

from graphgear.base.wording import counted, show_bytes
from graphgear.plan.findings import Quantised
from graphgear.plan.schema import Plan


def is_quantised(plan: Plan) -> bool:
    """By --quantise, or before it was compiled."""
    return "QuantizeLinear" in plan.report.operators_after


def show_quantised(found: Quantised) -> dict[str, str]:
    """A line for each finding, by its label."""
    held_out = counted(found.held_out_requests, "held-out request")
    lines = {"error": f"{show_error(found.error)} on {held_out}, after calibration on {found.calibration_requests:,}"}
    if found.score is not None:
        lines["score"] = f"{found.score:.4g} on the same requests"
    if found.goal is not None:
        error_goal, score_goal = f"an error of at most {show_error(found.goal)}", f"a score of at least {found.goal:g}"
        lines["goal"] = (
            f"{'met' if found.meets_goal else 'missed'}: {error_goal if found.score is None else score_goal}"
        )
    work, elements = show_share(found.multiply_adds_in_8_bits), show_share(found.elements_in_8_bits)
    lines["8 bits"] = f"{work} of the multiply-adds, and {elements} of the activations' elements"
    lines["weights"] = f"{show_bytes(found.weight_bytes_before)} before, {show_bytes(found.weight_bytes_after)} after"
    return lines


def show_error(error: float) -> str:
    return f"{100 * error:.3g}%" if error < 1 else f"{error:,.0%}"


def show_share(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
