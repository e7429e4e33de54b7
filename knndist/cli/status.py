"""What `knndist status` prints."""

import time
from datetime import datetime
from typing import Any

from knndist.cli.session import RESUME
from knndist.report.progress import described
from knndist.report.terminal import duration, table


def status_summary(status: dict[str, Any]) -> str:
    state, job = status["state"], status["slurm_job"]
    is_running = state == "running"
    hidden = () if is_running else ("per_second", "seconds_left")
    process = f"{status['pid']} on {status['host']}"
    rows = {
        "State": state,
        "Reason": status["reason"],
        "Progress": described({key: status[key] for key in status if key not in hidden}),
        "Process": f"{process}, Slurm job {job}" if job else process,
        "Cores": is_running and status.get("cores"),
        "Dashboard": is_running and status.get("dashboard"),
        "Started": _moment(status["started"]),
        "Last heard": _moment(status["updated"]),
        "Result": "complete, in metrics.json" if status["has_result"] else "none yet",
    }
    text = table([row for row in rows.items() if row[1]], "<")
    return f"{text}\n\n{RESUME}" if state in ("stopped", "dead") else text


def _moment(seconds: float) -> str:
    ago = duration(max(time.time() - seconds, 0))
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}, {ago} ago"
