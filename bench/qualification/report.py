"""report.md: the record as a page, with the targets as its yardsticks."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .record import Record, Results, Subject
from .workloads import CUDNN, DETERMINISTIC_TRAINING, FLASH, FLEX, PEERS, TRAINING, K, Workload, tiers

FINDINGS = ("start", "watchdog", "package", "demo", "ncu")  # The groups whose passes have something to say.
COLUMNS = ("passed", "failed", "error", "skipped", "pending")

Figures = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def tally(record: Record) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {}
    for task in record.plan:
        outcome = record.results.get(task.name)
        counts.setdefault(task.group, Counter())[outcome.status if outcome else "pending"] += 1
    return counts


def timings(subject: Subject, results: Results, group: str) -> dict[Workload, Figures]:
    """Every workload, with no figures if it has not been timed."""
    found = {each: results.get(f"{group}: {each.name}") for tier in tiers(subject.rehearsal) for each in tier}
    return {each: done.figures if done and done.status == "passed" else {} for each, done in found.items()}


def speed_up(figures: Figures, peer: str) -> float | None:
    return figures["peer_ms"][peer] / figures["ms"] if peer in figures.get("peer_ms", {}) else None


def copy_share(figures: Figures) -> float | None:
    return figures["gbps"] / figures["copy_gbps"] if "copy_gbps" in figures else None


def headline(record: Record) -> str:
    failed, pending = len(record.having("failed")), len(record.pending(record.plan))
    progress = f"{pending} of {len(record.plan)} tasks are pending." if pending else "No task is pending."
    if failed:
        return f"**CORRECTNESS FAILED in {failed} task{'s' * (failed > 1)}.** {progress}"
    passed, errors, skips = (len(record.having(status)) for status in ("passed", "error", "skipped"))
    return f"No correctness failure: {passed} passed, {errors} in error, {skips} skipped. {progress}"


def against(least: float, values: list[float | None], show: Callable[[float], str]) -> tuple[str, str]:
    measured = [value for value in values if value is not None]
    if not measured:
        return "not measured", ""
    verdict = "MISSED" if min(measured) < least else "met" if len(measured) == len(values) else "met so far"
    return verdict, f"{show(min(measured))} at worst, over {len(measured)} of {len(values)} shapes"


def conformance_verdict(record: Record) -> tuple[str, str]:
    counts = tally(record)["conformance"]
    if not counts["passed"] and not counts["failed"]:
        return "not measured", ""
    verdict = "MISSED" if counts["failed"] else "met so far" if counts["pending"] else "met"
    return verdict, f"{counts['passed']} of {counts.total()} runs passed"


def targets(record: Record) -> str:
    defaults, tuned = (timings(record.subject, record.results, group) for group in ("default", "time"))
    best = {each: figures or defaults[each] for each, figures in tuned.items()}
    timed = [(each, figures) for each, figures in best.items() if not each.backward]
    prefill = [figures for each, figures in timed if each.kind in ("prefill", "unmasked")]
    variants = [figures for each, figures in timed if each.kind in ("window-softcap", "documents")]
    decode = [
        figures
        for each, figures in timed
        if each.kind == "decode" and each.batch >= 16 and each.keys == 8 * K and not each.cache
    ]
    mla = {
        heads: [figures for each, figures in timed if each.kind == "mla" and each.heads == heads] for heads in (16, 128)
    }

    def faster(least: float, shapes: list[Figures], peer: str) -> tuple[str, str]:
        return against(least, [speed_up(figures, peer) for figures in shapes], "{:.3f}x".format)

    def near_a_copy(least: float, shapes: list[Figures]) -> tuple[str, str]:
        return against(least, [copy_share(figures) for figures in shapes], "{:.1%}".format)

    def reaches(least: float, shapes: list[Figures]) -> tuple[str, str]:
        return against(least, [figures.get("tflops") for figures in shapes], "{:.0f} TFLOP/s".format)

    usual, deterministic = [best[TRAINING]], [best[DETERMINISTIC_TRAINING]]
    learned = [figures for each, figures in best.items() if each.kind == "bias"]
    rows = {
        "The conformance cases pass": conformance_verdict(record),
        "Prefill at least matches PyTorch's flash back end": faster(1, prefill, FLASH),
        "Prefill at least matches cuDNN": faster(1, prefill, CUDNN),
        "Variants reach 1.4x FlexAttention": faster(1.4, variants, FLEX),
        "Decode reaches 85% of copy bandwidth from batch 16 at 8k keys": near_a_copy(0.85, decode),
        "MLA decode with 16 heads reaches 90% of copy bandwidth": near_a_copy(0.9, mla[16]),
        "MLA decode with 128 heads reaches 600 TFLOP/s": reaches(600, mla[128]),
        "The backward pass at least matches cuDNN": faster(1, usual, CUDNN),
        "The backward pass reaches cuDNN's published 543 TFLOP/s": reaches(543, usual),
        "The deterministic backward pass at least matches cuDNN": faster(1, deterministic, CUDNN),
        "The deterministic backward pass reaches cuDNN's published 438 TFLOP/s": reaches(438, deterministic),
        "The backward pass with a learned bias reaches 1.5x FlexAttention": faster(1.5, learned, FLEX),
        "`launch` costs under 2 µs beyond its driver calls": ("not measured", "the command line cannot isolate it"),
    }
    if is_amd := record.subject.architecture.startswith("gfx"):  # cuDNN and the published rates are NVIDIA's.
        rows = {target: row for target, row in rows.items() if "cuDNN" not in target and "TFLOP/s" not in target}
    heading = "Target" if is_amd else "Target on an H100"
    return table([heading, "Verdict", "Figure"], ([target, *row] for target, row in rows.items()))


def timing_row(workload: Workload, figures: Figures) -> list[str]:
    rate = f"{figures['gbps']:.4g} GB/s" if workload.is_decode else f"{figures['tflops']:.4g} TFLOP/s"
    if workload.is_decode and (share := copy_share(figures)):
        rate += f", {share:.0%} of a copy's {figures['copy_gbps']:.4g}"
    if figures.get("fits_in_cache"):
        rate += " (fits in L2)"
    if bound := figures.get("host_bound"):
        rate += f" (Python limits {', '.join(bound)})"
    ratios = [f"{ratio:.2f}x" if (ratio := speed_up(figures, peer)) else "-" for peer in PEERS]
    kernel = f"{figures['family']} `{figures['config']}` ({figures['config_source']})"
    return [workload.name, f"{figures['ms']:.4g}", rate, *ratios, kernel]


def timing_section(subject: Subject, results: Results) -> str:
    by_group = [timings(subject, results, group) for group in ("default", "time")]
    timed = [(workload, group[workload]) for workload in by_group[0] for group in by_group if group[workload]]
    if not timed:
        return "Nothing has been timed."
    versions = ", ".join(sorted({figures["torch"] for _, figures in timed if "torch" in figures}))
    legend = f"A peer's column is its time over attnjit's, so above 1 attnjit is faster. PyTorch: {versions or 'none'}."
    rows = (timing_row(workload, figures) for workload, figures in timed)
    return f"{legend}\n\n{table(['Work', 'ms', 'Rate', *PEERS, 'Kernel'], rows)}"


def quoted(details: dict[str, str]) -> str:
    """Tasks with the same thing to say share an entry."""
    sharing: dict[str, list[str]] = {}
    for name, detail in details.items():
        sharing.setdefault(detail, []).append(name)
    return "\n\n".join(
        f"{names[0]}{f' (and {len(names) - 1} more)' if names[1:] else ''}\n\n```\n{detail}\n```"
        for detail, names in sharing.items()
    )


def failures(results: Results) -> str:
    return quoted({name: outcome.detail for name, outcome in results.items() if outcome.status == "failed"})


def identity(subject: Subject) -> str:
    return f"Architecture: {subject.architecture}. Program: `{subject.program}`."


def title(subject: Subject) -> str:
    return f"{'Rehearsal' if subject.rehearsal else 'Qualification'} on {subject.device}"


def with_headings(sections: dict[str, str]) -> list[str]:
    return [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]


def summary(record: Record) -> str:
    """The figures come last, since a terminal shows the end."""
    subject = record.subject
    passes = record.having("passed").items()
    counts = ([group, *(count[column] for column in COLUMNS)] for group, count in tally(record).items())
    rehearsal = "None is judged: this is a rehearsal on tiny shapes, and says nothing of a GPU's speed."
    sections = {
        "Failures": failures(record.results),
        "Dropped families": "\n".join(f"- `{family}`: {reason}." for family, reason in record.dropped.items()),
        "Findings": quoted({name: done.detail for name, done in passes if name.partition(":")[0] in FINDINGS}),
        "Tasks": table(["Group", *map(str.capitalize, COLUMNS)], counts),
        "Targets": rehearsal if subject.rehearsal else targets(record),
        "Timings": timing_section(subject, record.results),
    }
    about = identity(subject)
    if lenders := {outcome.device for outcome in record.results.values()} - {"", subject.device}:
        about += f" Some checks ran on {' and '.join(sorted(lenders))}."
    return "\n\n".join([f"# {title(subject)}", headline(record), about, *with_headings(sections)]) + "\n"


def render(record: Record) -> str:
    gaps = {
        name: outcome.detail
        for name, outcome in record.results.items()
        if outcome.status in ("error", "skipped")
        or (outcome.status == "passed" and outcome.detail and name.startswith(("default: ", "time: ")))
    }
    parts = [summary(record).rstrip(), *with_headings({"What was left out": quoted(gaps)})]
    for subject, results in record.others.items():
        sections = {"Failures": failures(results), "Timings": timing_section(subject, results)}
        parts += [f"# Earlier: {title(subject)}", identity(subject), *with_headings(sections)]
    return "\n\n".join(parts) + "\n"
