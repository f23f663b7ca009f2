"""Tells whether a sensor checks again in the same pod. The controller judges the last check, as it does any other."""

from __future__ import annotations

import json
from typing import Any

from dagwright.runner.protocol import Report
from dagwright.runner.truth import check_passes


def why_not_yet(sensor: dict[str, Any], code: int, message: bytes, frame: bytes) -> str | None:
    """Returns what the check has said if it found nothing, and None if the controller must hear of it."""
    report = Report(message.decode(errors="replace"))
    if report.complete:
        if code or report.has_parts or not sensor["reads"]:
            return None
        output = report.output(frame)
        return (
            None
            if check_passes(sensor["reads"], json.loads(output or "null"))
            else f"it gave {output or 'nothing':.100}"
        )
    is_special = report.final or report.interrupted or report.lacks or report.retry_after or report.out_of_memory
    return None if is_special or code in sensor["finalCodes"] else report.body
