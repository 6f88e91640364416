"""Records of timings as Markdown tables and as a plot."""

from typing import Any

Record = dict[str, Any]
HEADER = "| Work | torchrs | MB | Fastest peer | Its time | Speed-up | Agreement |\n|---|--:|--:|---|--:|--:|--:|"


def title(record: Record) -> str:
    return ", ".join(filter(None, (record["name"], record["scene"])))


def fastest(record: Record) -> str:
    return min(record["peers"], key=lambda name: record["peers"][name]["seconds"])


def speed_up(record: Record) -> float:
    return record["peers"][fastest(record)]["seconds"] / record["seconds"]


def ranked(records: list[Record]) -> list[Record]:
    """The cases that have a peer, the smallest speed-up first."""
    return sorted((record for record in records if record["peers"]), key=speed_up)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _ratio(record: Record) -> str:
    return f"{speed_up(record):,.{int(speed_up(record) < 10)}f}x" + ("" if record["agrees"] else " (disagrees)")


def _line(cells: Any) -> str:
    return f"| {' | '.join(cells)} |"


def row(record: Record) -> str:
    """A line to go under `HEADER`."""
    cells = [title(record), _duration(record["seconds"]), f"{record['megabytes']:,}", "", "", "", ""]
    if peers := record["peers"]:
        name, agreement = fastest(record), next(iter(peers.values()))["agreement"]
        cells[3:] = name, _duration(peers[name]["seconds"]), _ratio(record), f"{agreement:.2%}"
    return _line(cells)


def table(records: list[Record]) -> str:
    """A line a case; or, where cases have scenes, a line a job with its time and speed-up on each."""
    scenes = list(dict.fromkeys(record["scene"] for record in records))
    if len(scenes) == 1:
        return "\n".join([HEADER, *map(row, records)])
    lines = [_line(["Work", *scenes, "Most MB", "Fastest peers"]), f"|---|{'--:|' * (len(scenes) + 1)}---|"]
    for name in dict.fromkeys(record["name"] for record in records):
        own = [record for record in records if record["name"] == name]
        cells = {r["scene"]: _duration(r["seconds"]) + (f", {_ratio(r)}" if r["peers"] else "") for r in own}
        memory, peers = max(r["megabytes"] for r in own), dict.fromkeys(fastest(r) for r in own if r["peers"])
        lines.append(_line([name, *(cells.get(scene, "") for scene in scenes), f"{memory:,}", "; ".join(peers)]))
    return "\n".join(lines)


def plot(records: list[Record], path: str) -> None:
    """A bar for each case that has a peer, the smallest speed-up on top."""
    from matplotlib.figure import Figure

    records = ranked(records)[::-1]
    axes = Figure((12, 1 + 0.22 * len(records)), layout="constrained").add_subplot()
    names = [title(record).replace("`", "").replace("$", r"\$") for record in records]
    bars = axes.barh(names, [speed_up(record) - 1 for record in records], left=1)
    axes.bar_label(bars, [_ratio(record) for record in records], padding=2, fontsize=8)
    axes.set(xscale="log", xlabel="Speed-up over the fastest peer", ymargin=0)
    axes.tick_params(labelsize=8)
    axes.figure.savefig(path)
