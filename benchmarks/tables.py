"""Results as Markdown."""

import math

import numpy as np


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _lead(results):
    """jaxmle's rate over its fastest peer's, and that peer's name; None without both."""
    peers = {name: result.right_fits_a_second for name, result in results.items() if name != "jaxmle"}
    if "jaxmle" not in results or not any(peers.values()):
        return None
    fastest = max(peers, key=peers.get)
    return results["jaxmle"].right_fits_a_second / peers[fastest], fastest


def _grid(races, cell):
    """A header and rows: a workload to a row, a contender to a column."""
    names = list(dict.fromkeys(name for results in races.values() for name in results))
    rows = [
        [workload, *(cell(results[name]) if name in results else "" for name in names)]
        for workload, results in races.items()
    ]
    return ["Workload", *names], rows


def _speed(races):
    header, rows = _grid(races, lambda r: f"{r.right_fits_a_second:,.0f} ({r.share_right:.1%})")
    leads = [_lead(results) for results in races.values()]
    if not any(leads):
        return markdown(header, rows)
    for row, lead in zip(rows, leads, strict=True):
        row.append("{:.2f}× {}".format(*lead) if lead else "")
    ratios = [lead[0] for lead in leads if lead]
    mean = math.prod(ratios) ** (1 / len(ratios))
    rows.append(["Geometric mean", *[""] * (len(header) - 1), f"{mean:.2f}×"])
    return markdown([*header, "jaxmle over the fastest peer"], rows)


def _first_call(result):
    return f"{max(result.first_seconds - result.warm_seconds, 0):.2f}"


def _memory(result):
    return f"{result.extra_bytes / 1e6:,.0f}" if np.isfinite(result.extra_bytes) else "not measured"


def _setting(result):
    setting = result.setting
    tolerance = "default" if setting.tolerance is None else f"{setting.tolerance:.2g}"
    return f"{setting.variant}; {tolerance}; {setting.datasets:,}"


def report(title, races):
    """Every table for `races`: workload name to contender name to `Result`."""
    sections = {
        "Right fits a second, warm (share right). One-core peers are credited with every core": _speed(races),
        "Extra seconds in the first call": markdown(*_grid(races, _first_call)),
        "Peak host memory beyond the data and imports, compilation included, in MB": markdown(
            *_grid(races, _memory)
        ),
        "Variant; tolerance; datasets fitted": markdown(*_grid(races, _setting)),
    }
    return "\n\n".join([f"## {title}", *(f"{caption}:\n\n{table}" for caption, table in sections.items())])
