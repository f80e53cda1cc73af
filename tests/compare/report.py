"""Sorts differences into intended and unexplained ones, and prints them."""

import re
from collections import Counter, defaultdict

from tests.compare.corrections import correction_for
from tests.compare.differences import Raised, changed_errors, changed_warnings, differences
from tests.compare.releases import NEWEST

WORKING_TREE = "working tree"
LISTED = 15


class Report:
    def __init__(self, verbose=False, show_steps=False):
        self.verbose, self.show_steps = verbose, show_steps
        self.programs = Counter()  # by family
        self.ran = defaultdict(Counter)  # by version, and then family
        self.batches = Counter()  # by version
        self.corrected = defaultdict(set)  # the programs of each correction
        self.remarks = defaultdict(dict)  # by release and form of the text, each program's text
        self.unexplained = []  # (release, program, difference), the first one of each step

    def add(self, program, old_runs, new):
        """Compare a program's runs on the working tree with those on each release."""
        self.programs[program.family] += 1
        versions = old_runs | {WORKING_TREE: new}
        for version, runs in versions.items():
            batches = runs["steps"].batches() + runs["own"].batches()
            self.ran[version][program.family] += batches > 0
            self.batches[version] += batches
            if runs["steps"].crash and version != WORKING_TREE:
                print(f"{program.name} crashed on {version}: {runs['steps'].crash.type}")
            elif self.verbose and not batches and version == NEWEST:
                errors = [result for result in runs["steps"].results.values() if isinstance(result, Raised)]
                self._remark(version, program, f"gave no batch: {errors[-1] if errors else 'no error'}")
        if self.show_steps:
            _show_steps(program, versions)
        for release, old in old_runs.items():
            pairs = [(old["steps"], new["steps"]), (old["own"], new[release])]
            if release == NEWEST:  # What the working tree writes must read back alike too.
                pairs.append((old["own"], new["own"]))
            for before, after in pairs:
                self._compare(release, program, before, after)

    def _compare(self, release, program, old, new):
        first = {}
        for difference in differences(old, new):
            if correction := correction_for(release, program, difference):
                self.corrected[correction].add(program.name)
            else:
                first.setdefault(difference.step, difference)
        self.unexplained += [(release, program, difference) for difference in first.values()]
        errors = changed_errors(old, new) if release == NEWEST else ()
        for text in [*changed_warnings(old, new), *errors]:
            self._remark(release, program, text)

    def _remark(self, release, program, text):
        form = re.sub(r"'[^']*'|\S*[\d/]\S*", "", text)[:80]
        self.remarks[release, form].setdefault(program.name, text)

    def idle_families(self):
        """The families of which the newest release ran nothing, so that they prove nothing."""
        ran = self.ran.get(NEWEST, self.programs)
        return [family for family, count in self.programs.items() if count > 1 and not ran[family]]

    def failed(self):
        return bool(self.unexplained or self.idle_families() or not self.programs)

    def show(self):
        self._show_counts()
        self._show_corrections()
        self._show_remarks()
        self._show_unexplained()

    def _show_counts(self):
        print("\nPrograms that gave batches")
        rows = [["family", "programs", *self.ran]]
        for family, count in self.programs.items():
            rows.append([family, count, *(ran[family] for ran in self.ran.values())])
        rows.append(["batches in all", "", *self.batches.values()])
        for name, *cells in rows:
            print(f"  {name:16}" + "".join(f"{cell:>14}" for cell in cells))
        for family in self.idle_families():
            print(f"FAILED: {NEWEST} ran no program of the family {family}.")

    def _show_corrections(self):
        if self.corrected:
            print("\nIntended differences")
        for correction, names in self.corrected.items():
            print(f"  from {', '.join(correction.releases)}, {_some(names)}: {correction.reason}")

    def _show_remarks(self):
        for release in sorted({release for release, _ in self.remarks}):
            print(f"\nWarnings and error messages that changed since {release}; these are no failure")
            groups = [texts for (name, _), texts in self.remarks.items() if name == release]
            for texts in self._listed(sorted(groups, key=len, reverse=True)):
                text = texts[min(texts)]
                print(f"  {_some(texts)}: {text if self.verbose or self.show_steps else text[:160]}")

    def _show_unexplained(self):
        found = defaultdict(dict)
        for release, program, difference in self.unexplained:
            found[release, program].setdefault(difference.step, difference)
        if not found:
            print("\nThere is no unexplained difference.")
            return
        print("\nUnexplained differences")
        for release, program in self._listed(list(found)):
            print(f"  from {release}: --family {program.family} --seed {program.seed}")
            for difference in list(found[release, program].values())[: None if self.show_steps else 1]:
                print(f"    {difference.step}\n      {difference}")
        counts = Counter(f"{program.family} on {release}" for release, program in found)
        print(f"\nFAILED: programs differ in {', '.join(f'{name} ({n})' for name, n in counts.items())}.")
        print('To see one: make compare ARGS="--family FAMILY --seed SEED"')

    def _listed(self, items):
        yield from items if self.verbose else items[:LISTED]
        if not self.verbose and len(items) > LISTED:
            print(f"  and {len(items) - LISTED} more, which --verbose lists")


def _some(names):
    return min(names) if len(names) == 1 else f"{min(names)} and {len(names) - 1} more"


def _show_steps(program, versions):
    print(f"\n# {program.name}. It runs among the input files, with the names of tests/compare/toolkit.py.")
    for part, steps in {"steps": program.steps, "own": program.reading}.items():
        if part == "own" and steps:
            print("# The working tree runs these on each release's folder too.")
        for number, step in enumerate(steps):
            print(step)
            for version, runs in versions.items():
                if isinstance(result := runs[part].results.get((number, step)), Raised):
                    print(f"    # {version} raises {result}")
