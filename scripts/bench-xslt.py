#!/usr/bin/env python3
"""Time aq-xml beside libxslt, in one run, and compare their output and peak memory.

With no arguments it runs the stylesheets in aq-xml/benchmark on inputs that it generates.
It needs cargo, lxml, xsltproc and GNU time, and prints a Markdown table.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from lxml import etree

ROOT = Path(__file__).resolve().parent.parent
SIZES = {"2k": 2_000, "50k": 50_000, "500k": 500_000, "5m": 5_000_000}
TOWNS = ("Tromsø", "Cádiz", "Gdańsk", "Leeds", "Πάτρα", "Ghent")
CONTENTS = ("tea  &amp; cups", " two lamps", "wool blanket", "seeds &lt;1 g each", "books ")
ROUND_SECONDS = 0.05


@dataclass(frozen=True)
class Case:
    """One stylesheet on one input."""

    stylesheet: Path
    source: Path


def shipment(rng: random.Random, number: int) -> str:
    """One record of a freight manifest."""
    parcels = "".join(
        f'    <parcel grams="{rng.randrange(50, 30_000)}">\n'
        f"      <contents>{rng.choice(CONTENTS)}</contents>\n"
        f"      <cents>{rng.randrange(100, 20_000)}</cents>\n"
        "    </parcel>\n"
        for _ in range(rng.randrange(1, 4))
    )
    internal = rng.choice(("true", "false"))
    return (
        f'  <shipment id="S-{number:06}" depot="D{rng.randrange(2 + min(number // 4, 200)):03}">\n'
        "    <consignee>\n"
        f"      <name>Customer {rng.randrange(100_000)}</name>\n"
        f"      <town>{rng.choice(TOWNS)}</town>\n"
        f"      <phone>555 01{rng.randrange(100):02}</phone>\n"
        "    </consignee>\n"
        f'{parcels}    <remark internal="{internal}">Leave at the door</remark>\n'
        "  </shipment>\n"
    )


def own_cases(folder: Path) -> list[Case]:
    """Write a seeded manifest of each size, and pair each with each stylesheet."""
    sources = []
    for label, size in SIZES.items():
        rng = random.Random(1)
        data = bytearray(b'<manifest xmlns="urn:example:freight" voyage="V-88">\n')
        number = 0
        while len(data) < size:
            number += 1
            data += shipment(rng, number).encode()
        sources.append(folder / f"manifest-{label}.xml")
        sources[-1].write_bytes(data + b"</manifest>\n")
    stylesheets = sorted((ROOT / "aq-xml" / "benchmark").glob("*.xsl"))
    return [Case(stylesheet, source) for stylesheet in stylesheets for source in sources]


def build_examples() -> dict[str, str]:
    """Build the crate's examples with optimisation, and return their paths by name."""
    command = "cargo build --release --quiet -p aq-xml --examples --message-format json"
    done = subprocess.run(command.split(), cwd=ROOT, stdout=subprocess.PIPE, check=True)
    messages = map(json.loads, done.stdout.splitlines())
    return {m["target"]["name"]: m["executable"] for m in messages if m.get("executable")}


def output_and_peak(program: str, case: Case) -> tuple[bytes, float]:
    """Run a processor once. Return its output as Canonical XML, and its peak memory in MiB."""
    command = ["time", "-f", "%M", program, str(case.stylesheet), str(case.source)]
    done = subprocess.run(command, capture_output=True, check=True)
    canonical = etree.tostring(etree.fromstring(done.stdout), method="c14n")
    return canonical, int(done.stderr.split()[-1]) / 1024


def times(timer: str, case: Case, rounds: int) -> tuple[float, float]:
    """Milliseconds of thread CPU time for one message: ours, then libxslt's. They take turns."""
    transform = etree.XSLT(etree.parse(case.stylesheet))
    message = case.source.read_bytes()

    def libxslt() -> int:
        start = time.thread_time_ns()
        bytes(transform(etree.fromstring(message)))
        return time.thread_time_ns() - start

    libxslt()
    count = max(1, int(ROUND_SECONDS * 1e9 / libxslt()))
    ours, theirs = [], []
    command = [timer, str(case.stylesheet), str(case.source)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdin and worker.stdout
        for _ in range(rounds):
            worker.stdin.write(b"%d\n" % count)
            worker.stdin.flush()
            ours.append(int(worker.stdout.readline()))
            theirs.append(statistics.median(libxslt() for _ in range(count)))
    return statistics.median(ours) / 1e6, statistics.median(theirs) / 1e6


def report(cases: list[Case], rounds: int) -> bool:
    """Print a row for each case. Return whether every output equalled that of xsltproc."""
    programs = build_examples()
    if hasattr(os, "sched_setaffinity"):
        # Shared cores differ in speed from moment to moment, so both engines get the same one.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Stylesheet | Input | aq-xml ms | libxslt ms | Ratio | aq-xml MiB | xsltproc MiB |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    ratios = []
    for case in cases:
        output, peak = output_and_peak(programs["xslt"], case)
        expected, their_peak = output_and_peak("xsltproc", case)
        if output != expected:
            print(f"{case.stylesheet} on {case.source}: the outputs differ", file=sys.stderr)
            return False
        ours, theirs = times(programs["xslt_timer"], case, rounds)
        ratios.append(theirs / ours)
        print(
            f"| {case.stylesheet.stem} | {case.source.stem} | {ours:.3f} | {theirs:.3f} "
            f"| {ratios[-1]:.1f} | {peak:.1f} | {their_peak:.1f} |",
            flush=True,
        )
    version = ".".join(map(str, etree.LIBXSLT_VERSION))
    mean = statistics.geometric_mean(ratios)
    print(f"\nRatio to libxslt {version}: geometric mean {mean:.2f}, lowest {min(ratios):.2f}")
    return True


def main() -> int:
    """Run the given cases, or else the project's own."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=15, help="turns that each engine takes")
    parser.add_argument(
        "--case",
        nargs="+",
        action="append",
        type=Path,
        default=[],
        metavar="FILE",
        help="a stylesheet that writes XML, then its inputs; may be repeated",
    )
    args = parser.parse_args()
    if args.rounds < 1 or any(len(files) < 2 for files in args.case):
        parser.error("--rounds must be positive, and --case needs a stylesheet and an input")
    given = [Case(files[0], source) for files in args.case for source in files[1:]]
    with tempfile.TemporaryDirectory() as folder:
        return 0 if report(given or own_cases(Path(folder)), args.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
