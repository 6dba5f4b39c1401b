"""However a study changes, its results end up as those of a fresh run, and nothing else is redone or lost."""

import random
import shutil
from pathlib import Path

import pytest
from slice_study import scan

from sparsebrain.bids_app.records import load_records
from sparsebrain.interfaces.images import write


class Changes:
    """Each public method is one thing that a user may do. sub-1 and sub-2 keep both contrasts, to train on."""

    def __init__(self, study, seed, monkeypatch):
        self.study, self.random, self.monkeypatch = study, random.Random(seed), monkeypatch
        self.masks, self.kept = study.folder / "masks", {}
        self._mask("sub-1_T1w")
        self.options = ("--derivatives", self.masks)

    def _number(self):
        return self.random.randrange(10, 10**6)

    def _scan(self, pattern="sub-*"):
        return self.random.choice(sorted(self.study.root.glob(f"{pattern}/**/*w.nii.gz")) or [None])

    def _mask(self, name):
        image = scan("T1w", self._number())
        (path := self.study.path(f"{name[:-4]}_desc-brain_mask.nii.gz", self.masks)).parent.mkdir(
            parents=True, exist_ok=True
        )
        write(path, image.holding(image.data > 0))

    def add_session(self):
        session = f"sub-{self.random.choice('345')}_ses-{self._number()}"
        for contrast in self.random.sample(["T1w", "T2w"], self.random.randint(1, 2)):
            self.study.put(f"{session}_{contrast}", self._number())

    def replace_scan(self):
        self.study.put(self._scan().name.removesuffix(".nii.gz"), self._number())

    def add_run(self):
        *entities, contrast = self._scan().name.removesuffix(".nii.gz").split("_")
        session = "_".join(entity for entity in entities if not entity.startswith("run-"))
        for path in self.study.path(f"{session}_x").parent.glob(f"{session}_{contrast}.nii.gz"):
            path.rename(path.with_name(f"{session}_run-1_{contrast}.nii.gz"))
        self.study.put(f"{session}_run-{self._number()}_{contrast}", self._number())

    def remove_scan(self):
        if path := self._scan("sub-[3-9]*"):
            path.unlink()

    def remove_session(self):
        if path := self._scan("sub-[3-9]*"):
            shutil.rmtree(path.parents[1])

    def rename_subject(self):
        if path := self._scan("sub-[3-9]*"):
            old, new = path.name.partition("_")[0], f"sub-9{self._number()}"
            for file in list((self.study.root / old).rename(self.study.root / new).rglob("*.nii.gz")):
                file.rename(file.with_name(file.name.replace(old, new)))

    def change_mask(self):
        self._mask(self._scan().name.removesuffix(".nii.gz"))

    def retrain(self):
        self.study.train("--participant-label", "1", "2", "--overwrite", "--random-seed", self._number(), *self.options)

    def ask_for_some(self):
        some = [("--register", "T1w"), ("--synthesize", "T1w:T2w"), ("--participant-label", "2")]
        self.study.run("participant", *self.random.choice(some), *self.options)

    def gather(self):
        self.study.run("group")

    def interrupt(self):
        """Just before one of the renames by which every file, and every record, takes its place."""
        self.replace_scan()
        left, rename = [self.random.randrange(2, 25)], Path.replace

        def interrupting(path, target):
            left[0] -= "work" not in path.parts
            if left[0] == 0:
                raise KeyboardInterrupt
            return rename(path, target)

        with self.monkeypatch.context() as patch:
            patch.setattr(Path, "replace", interrupting)
            self.study.run("participant", *self.options, code=(0, 130))

    def leave_a_note(self):
        path = self.random.choice(sorted(self.study.out.glob("sub-*/**/anat"))) / f"notes-{self._number()}.txt"
        path.write_text("mine")
        self.kept[path] = b"mine"


MOVES = sorted(name for name in vars(Changes) if not name.startswith("_"))


def stamps(study):
    """For each derivative: what it was made from, and when each of its files was written."""
    return {
        (record.name, one.part): (one.origin, {name: (study.out / name).stat().st_mtime_ns for name in one.files})
        for record in load_records(study.out)
        for one in record.derivatives
        if all((study.out / name).exists() for name in one.files)
    }


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_changes_ends_as_a_fresh_run(slices, monkeypatch, seed):
    changes = Changes(slices, seed, monkeypatch)
    every = random.Random(seed // 2).sample(MOVES, len(MOVES))  # Each two seeds make every move between them.
    for move in [*every[seed % 2 :: 2], *changes.random.choices(MOVES, k=2)]:
        getattr(changes, move)()
    before = stamps(slices)
    slices.run("participant", *changes.options)
    slices.run("group")
    for key, (origin, times) in stamps(slices).items():
        assert key not in before or before[key][0] != origin or before[key][1] == times, f"{key} was redone"
    assert {path: path.read_bytes() for path in changes.kept} == changes.kept

    fresh = slices.folder / "fresh"
    shutil.copytree(slices.out / "models", fresh / "models")
    slices.run("participant", *changes.options, out=fresh)
    slices.run("group", out=fresh)
    ours = {name: held for name, held in slices.files().items() if "notes-" not in name}
    expected = slices.files(fresh)
    assert sorted(ours) == sorted(expected)
    assert [name for name in ours if ours[name] != expected[name]] == []
