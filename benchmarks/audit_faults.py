"""How many planted faults the audit finds, and how many untouched episodes it flags.

python benchmarks/audit_faults.py FOLDER [--sets NAME...] [--repeats 4]

FOLDER holds the four sample recordings. The audit's thresholds were tuned on `g1_real_small_v30`
and `cr5_banana`. `pusht_human` and `franka_stack_hdf5` are the test sets, and the default here.

Each trial spoils a fifth of a set's episodes, with a mixture of faults. A fault is found if its
episode gets a kind of flag that it does not get untouched, or the right one, and is named if it
gets the right one. Faults are planted in decoded frames, so no video is encoded again.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from faults import FAULTS, OF_CAMERAS, Demo, Planter, zoomed

from etude import open_dataset
from etude.data.inspection.audit.footage import Footage, thumbnails
from etude.data.inspection.audit.reading import read_traces
from etude.data.inspection.audit.run import audit

# The joints that the task uses, as (action dimension, state dimension), whether actions are
# positions, and the faults that do not apply: the CR5's camera is on its wrist.
SETS = {
    "g1_real_small_v30": ([(i, i) for i in range(7, 14)], True, ()),
    "cr5_banana": ([(i, i) for i in (0, 1, 2, 3, 5)], False, ("leader_offset", "moved")),
    "pusht_human": ([(0, 0), (1, 1)], True, ()),
    "franka_stack_hdf5": ([(0, 0), (1, 1), (2, 2)], False, ("leader_offset", *OF_CAMERAS)),
}
ZOOMED = "zoomed"


class Bench:
    def __init__(self, path, seed):
        self.dataset = open_dataset(path)
        joints, positions, self.skipped = SETS[path.name]
        self.clean = read_traces(self.dataset, list(range(len(self.dataset))), {})
        self.numbers = [np.hsplit(t.values, [self.clean.state_width]) for t in self.clean.episodes]
        self.planter = Planter(*zip(*self.numbers, strict=True), joints, positions, seed)
        self.frames = [{key: e[key][:] for key in self.dataset.cameras} for e in self.dataset]
        self.traces = [self.trace(i, self.demo(i)) for i in range(len(self.dataset))]
        self.untouched = self.kinds(self.traces)

    def demo(self, index):
        return Demo(*self.numbers[index], self.frames[index])

    def trace(self, index, demo):
        footage = {key: Footage.of([thumbnails(frames)]) for key, frames in demo.cameras.items()}
        values = np.hstack([demo.state, demo.action])
        return replace(self.clean.episodes[index], values=values, footage=footage)

    def kinds(self, traces):
        found = defaultdict(set)
        for flag in audit(replace(self.clean, episodes=traces), traces[0].footage).flags:
            found[flag.episode].add(flag.kind)
        return found

    def trials(self, faults, repeats):
        """Yields the traces of each trial, and its faults by episode index."""
        random, size = self.planter.random, len(self.traces) // 5
        cells = [(f, s) for f in faults if f not in (*self.skipped, "swapped") for s in range(3)]
        cells = [cells[i % len(cells)] for i in random.permutation(repeats * len(cells))]
        for first in range(0, len(cells), size):
            indices = 1 + random.permutation(len(self.traces) - 1)
            planted = dict(zip(indices.tolist(), cells[first : first + size], strict=False))
            traces = list(self.traces)
            for index, (fault, level) in planted.items():
                sources = [i for i in range(index) if i not in planted]
                demo = self.demo(random.choice(sources) if fault == "duplicate" else index)
                before = [self.demo(index - 1)] if fault == "stale_frame" else []
                spoiled = getattr(self.planter, fault)(demo, FAULTS[fault][1][level], *before)
                traces[index] = self.trace(index, spoiled)
            yield traces, planted
        if "swapped" in faults and "swapped" not in self.skipped:
            yield from self.swaps(repeats)

    def swaps(self, count):
        """No set has two cameras, so the second is a closer view made from the first."""
        for level, share in enumerate(FAULTS["swapped"][1]):
            chosen = self.planter.random.permutation(len(self.traces))[:count].tolist()
            traces = []
            for index, trace in enumerate(self.traces):
                ((key, own),) = trace.footage.items()
                pair = [own, Footage.of([thumbnails(zoomed(self.demo(index).frames, share))])]
                pair = pair[::-1] if index in chosen else pair
                traces.append(replace(trace, footage=dict(zip((key, ZOOMED), pair, strict=True))))
            yield traces, dict.fromkeys(chosen, ("swapped", level))


def score(bench, faults, repeats):
    """Counts by (fault, strength), and for the untouched episodes of all trials."""
    counts = defaultdict(Counter)
    for traces, planted in bench.trials(faults, repeats):
        found = bench.kinds(traces)
        for index, trace in enumerate(traces):
            kinds = found[trace.id]
            if index in planted:
                named = FAULTS[planted[index][0]][0] in kinds
                is_found = named or bool(kinds - bench.untouched[trace.id])
                counts[planted[index]].update(planted=1, found=is_found + 0, named=named + 0)
            else:
                counts["untouched"].update(episodes=1, flagged=bool(kinds) + 0)
    return counts


def summary(counts):
    total, untouched = sum(counts.values(), Counter()), counts["untouched"]
    return (
        f"found {total['found'] / total['planted']:.1%} of {total['planted']}, named "
        f"{total['named'] / total['planted']:.1%}; flagged "
        f"{untouched['flagged'] / untouched['episodes']:.1%} of untouched episodes"
    )


def report(name, bench, counts):
    print(f"\n{name}: {summary(counts)}")
    for fault in FAULTS:
        if any(cells := [counts[fault, level] for level in range(3)]):
            print(f"  {fault:14}", *(f"{c['found']}/{c['planted']} ({c['named']})" for c in cells))
    flagged = {episode: kinds for episode, kinds in bench.untouched.items() if kinds}
    print(f"  With nothing planted, {len(flagged)} of {len(bench.traces)} are flagged: {flagged}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS)[2:])
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    overall = defaultdict(Counter)
    for name in options.sets:
        bench = Bench(options.folder / name, options.seed)
        counts = score(bench, options.faults, options.repeats)
        report(name, bench, counts)
        for cell, count in counts.items():
            overall[cell] += count
    print(f"\nAll: {summary(overall)}")


if __name__ == "__main__":
    main()
