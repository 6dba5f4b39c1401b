"""Tissue maps from the anatomy model, or from FSL FAST or the built-in segmenter under its eye."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, traits

from ..pipeline.anatomy.detail import find_tissues, in_mask, label_structures
from ..pipeline.anatomy.outline import Outline, outline
from ..pipeline.anatomy.survey import Survey
from ..pipeline.anatomy.tissues import SegmentationSettings, dark_rim, hard_labels, matching_order, segment
from ..pipeline.anatomy.volumes import structure_volumes, tissue_volumes
from ..pipeline.contrasts import CONTRASTS, TISSUES
from ..pipeline.errors import InputError, require
from ..pipeline.metrics import dice
from ..pipeline.volume import Volume
from .anatomy import anatomy_model, read_outline
from .base import Step, StepInputSpec, StepOutputSpec, needed_file, settings_trait
from .fast import run_fast, takes_priors
from .images import read, read_brain, read_lesion, write, write_fractions

type Tissues = tuple[np.ndarray, np.ndarray]
"""The probabilities of GM, WM and CSF, and hard labels."""

_LEAST_AGREEMENT = 0.4


def _agreement(labels: np.ndarray, anatomy: np.ndarray) -> float:
    """The lesser Dice of grey and of white matter."""
    expected = hard_labels(anatomy)
    return min(dice(labels == label, expected == label) for label in (1, 2))


def _by_fast(
    image: Volume, mask: np.ndarray, contrast: str, priors: np.ndarray | None, anatomy: np.ndarray, folder: Path
) -> Tissues:
    """FAST would spend a class on the dark bone at a mask's rim, so it is not shown that."""
    rim = dark_rim(image, mask, contrast, anatomy)
    fractions, classes = run_fast(image, mask & ~rim, contrast, priors, folder)
    order = matching_order(classes, anatomy)
    fractions, classes = fractions[order], classes[order]
    fractions[2, rim] = classes[2, rim] = 1
    return fractions, hard_labels(classes)


class _SegmentInputSpec(StepInputSpec):
    in_file = needed_file("a corrected or synthetic scan")
    mask_file = needed_file("its brain mask")
    contrast = traits.Enum(*CONTRASTS, mandatory=True)
    segmenter = traits.Enum("builtin", "anatomy", "fsl", usedefault=True)
    settings = settings_trait(SegmentationSettings)
    outline_file = File(exists=True, desc="from LocateBrain; without it, the anatomy model runs again")
    is_own_outline = traits.Bool(True, usedefault=True, desc="false if that is of another image on the same grid")
    priors_file = File(exists=True, desc="from ProjectPriors")
    lesion_file = traits.Union(None, File(exists=True), desc="a lesion mask on any grid; it is given no tissue")
    probabilities = traits.Bool(True, usedefault=True, desc="also write each tissue's map")
    structures = traits.Bool(False, usedefault=True, desc="also write the structures")
    measure = traits.Bool(False, usedefault=True, desc="give the volumes of all that is written")
    checked = traits.Bool(True, usedefault=True, desc="give no classes that disagree with the anatomy")


class _SegmentOutputSpec(StepOutputSpec):
    labels_file = File(desc="1 GM, 2 WM, 3 CSF; undefined, with a warning, if the scan could not be segmented")
    GM = File(desc="grey matter's probability")
    WM = File(desc="white matter's probability")
    CSF = File(desc="cerebrospinal fluid's probability")
    tissue_files = traits.List(File, desc="those three")
    structures_file = File(desc="in FreeSurfer's numbering; a single slice has none")
    measured = traits.Dict(desc="VoxelSize in mm; and Volumes in ml, with None for what is cut short")


class Segment(Step):
    """Segment a brain into grey matter, white matter and fluid."""

    input_spec, output_spec = _SegmentInputSpec, _SegmentOutputSpec

    def _outline(self, image: Volume, mask: np.ndarray) -> Outline:
        inputs, networks = self.inputs, anatomy_model().networks
        if not inputs.outline_file:
            return outline(networks, image)
        found = read_outline(inputs.outline_file)
        if inputs.is_own_outline or inputs.segmenter != "anatomy":
            return found
        return outline(networks, image, Survey(image.holding(mask), found.pose))

    def _builtin(self, image: Volume, mask: np.ndarray, priors: np.ndarray | None) -> Tissues:
        probabilities = segment(image, mask, self.inputs.contrast, self.inputs.settings, priors)
        return probabilities, hard_labels(probabilities)

    def _of_slice(self, image: Volume, mask: np.ndarray, priors: np.ndarray | None, folder: Path) -> Tissues:
        """The anatomy model cannot read a single slice, so the built-in segmenter takes its place."""
        probabilities, labels = self._builtin(image, mask, priors)
        if self.inputs.segmenter == "fsl":
            return _by_fast(image, mask, self.inputs.contrast, priors, probabilities, folder)
        return probabilities, labels

    def _of_volume(
        self, image: Volume, mask: np.ndarray, priors: np.ndarray | None, found: Outline, folder: Path
    ) -> Tissues:
        inputs = self.inputs
        if inputs.segmenter == "anatomy":
            fractions = find_tissues(anatomy_model().networks, image, mask, found)
            return fractions, hard_labels(fractions)
        anatomy = in_mask(found.tissues(), image.holding(mask))
        if inputs.segmenter == "builtin":  # Only in T1w do intensities alone tell grey from white matter.
            tissues = self._builtin(image, mask, anatomy if priors is None and inputs.contrast != "T1w" else priors)
        else:
            tissues = _by_fast(image, mask, inputs.contrast, priors, anatomy, folder)
            if inputs.checked and _agreement(tissues[1], anatomy) < _LEAST_AGREEMENT and takes_priors():
                tissues = _by_fast(image, mask, inputs.contrast, anatomy, anatomy, folder)
        agreement = _agreement(tissues[1], anatomy) if inputs.checked else 1
        require(agreement >= _LEAST_AGREEMENT, f"its classes disagree with the anatomy (Dice {agreement:.2f})")
        return tissues

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        image, mask = read_brain(inputs.in_file, inputs.mask_file)
        measured = mask & (image.data > 0)
        priors = read(inputs.priors_file, channels=True).data if inputs.priors_file else None
        try:
            found = None if image.is_slice else self._outline(image, measured)
            if found:
                probabilities, labels = self._of_volume(image, measured, priors, found, folder)
            else:
                probabilities, labels = self._of_slice(image, measured, priors, folder)
        except InputError as error:
            return {"warnings": [f"it could not be segmented: {error}"]}
        lesion = read_lesion(inputs.lesion_file, image, mask) & measured if inputs.lesion_file else None
        return self._written(folder, image.holding(probabilities), labels, lesion, found)

    def _written(
        self, folder: Path, tissues: Volume, labels: np.ndarray, lesion: np.ndarray | None, found: Outline | None
    ) -> dict[str, Any]:
        inputs, like = self.inputs, self.inputs.in_file
        maps = {"labels_file": labels}
        volumes: dict[str, float] = {}
        if lesion is not None:
            tissues.data[:, lesion] = labels[lesion] = 0
        if found and inputs.measure:
            volumes |= tissue_volumes(tissues, lesion)
        if found and inputs.structures:
            maps["structures_file"] = label_structures(tissues, found)
            volumes |= structure_volumes(tissues, maps["structures_file"], found)
        outputs: dict[str, Any] = {
            n: write(folder / f"{n}.nii", tissues.holding(data), like) for n, data in maps.items()
        }
        if inputs.probabilities:
            for tissue, fractions in zip(TISSUES, tissues.data, strict=True):
                outputs[tissue] = write_fractions(folder / f"{tissue}.nii", tissues.holding(fractions), like)
            outputs["tissue_files"] = [str(outputs[tissue]) for tissue in TISSUES]
        if inputs.measure:
            rounded = {name: None if np.isnan(ml) else round(ml, 3) for name, ml in volumes.items()}
            outputs["measured"] = {"VoxelSize": tissues.spacing.round(3).tolist(), "Volumes": rounded}
        return outputs
