"""How bright each material is, drawn from wide ranges for each contrast. White matter is 1."""

import numpy as np

from .. import separable
from ..volume import Volume
from .materials import MATERIAL, share_of, table
from .people import smooth_noise

# Fluid and lesions are given as multiples of grey matter, and the rest of white matter.
_RANGES = {
    "T1w": {"grey": (0.5, 0.94), "fluid": (0.08, 0.68), "lesion": (0.6, 1.1), "fat": (0.7, 4), "muscle": (0.35, 0.95)},
    "T2w": {"grey": (1.08, 1.8), "fluid": (1.5, 3.4), "lesion": (1.1, 1.9), "fat": (0.5, 4), "muscle": (0.2, 0.9)},
    "PDw": {"grey": (1.08, 1.4), "fluid": (0.8, 1.3), "lesion": (1, 1.3), "fat": (0.6, 2), "muscle": (0.6, 1.15)},
    "FLAIR": {"grey": (1.03, 1.55), "fluid": (0.03, 0.55), "lesion": (1.15, 1.8), "fat": (0.2, 3), "muscle": (0.2, 1)},
}
# How far each structure lies from white matter (0) towards cortex (1), and how much iron darkens it.
_GREYNESS = {
    "cerebellar_cortex": (0.7, 1.25, 0),
    "hippocampus": (0.85, 1.35, 0),
    "amygdala": (0.8, 1.3, 0),
    "accumbens": (0.8, 1.2, 0),
    "caudate": (0.65, 1.1, 0.2),
    "cerebellar_white_matter": (-0.1, 0.4, 0),
}
_FAINT_GREYNESS = {
    "putamen": (0.45, 0.95, 0.6),
    "thalamus": (0.25, 0.75, 0.2),
    "pallidum": (0.0, 0.4, 1),
    "ventral_diencephalon": (0.0, 0.45, 0.3),
    "brain_stem": (0.0, 0.5, 0),
}
_MOST_IRON = {"T1w": 0.0, "T2w": 0.45, "PDw": 0.15, "FLAIR": 0.4}
_WHITE = ("cerebral_white_matter", "cerebellar_white_matter", "lesion", "ependyma", *_FAINT_GREYNESS)
_VENTRICLES = ("lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle", "fourth_ventricle")
_TUMOUR_CHANCE, _PLAQUE_CHANCE = 0.3, 0.25


def _brain_levels(contrast: str, drawn: dict[str, float], rng: np.random.Generator) -> dict[str, float]:
    grey, fluid, iron = drawn["grey"], drawn["fluid"], rng.uniform(0, _MOST_IRON[contrast])
    levels = {"cerebral_white_matter": 1.0, "cerebral_cortex": grey, "cord": rng.uniform(0.8, 1.2)}
    for name, (least, most, rust) in (_GREYNESS | _FAINT_GREYNESS).items():
        levels[name] = (1 + (grey - 1) * rng.uniform(least, most)) * (1 - iron * rust)
    levels |= dict.fromkeys((*_VENTRICLES, "eye"), fluid)
    levels["outer_csf"] = fluid * rng.uniform(0.75, 1.05)
    levels["choroid_plexus"] = fluid + (grey - fluid) * rng.uniform(0.1, 1.2)
    levels["inner_vessel"] = float(rng.choice([levels["outer_csf"], rng.uniform(0.1, 1)]))
    levels["dura"] = levels["outer_csf"] + rng.uniform(0, 1) * (rng.uniform(0.1, 0.9) - levels["outer_csf"])
    levels["lesion"] = 1 + (drawn["lesion"] - 1) * rng.uniform(0, 1)
    levels["ependyma"] = 1 + (drawn["lesion"] - 1) * rng.uniform(0, 0.9 if contrast == "FLAIR" else 0.3)
    return levels


def _head_levels(contrast: str, drawn: dict[str, float], rng: np.random.Generator) -> dict[str, float]:
    fat, muscle, bone = drawn["fat"], drawn["muscle"], rng.uniform(0.02, 0.25)
    marrow = bone + rng.uniform(0.05, 0.8) * fat
    return {
        "bone": bone,
        "marrow": marrow,
        "diploe": bone + (marrow - bone) * rng.uniform(0, 1),
        "vein": rng.uniform(0.05, 1.2),
        "artery": rng.uniform(0.05, 1.8 if contrast == "T1w" else 0.5),
        "muscle": muscle,
        "mucosa": rng.uniform(0.4, 2.5 if contrast == "T2w" else 1.4),
        "flesh": muscle,
        "scalp": muscle,
        "skin": muscle * rng.uniform(0.3, 1.2),
    }


def _haze(materials: np.ndarray, fine: np.ndarray, broad: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How far deep white matter goes towards a lesion: in patches, and in specks around its vessels."""
    names = ("cerebral_white_matter", "ependyma", "lesion")
    depth = (2.5 * share_of(materials, (*names, "lateral_ventricle"), rng.uniform(2, 4)) - 1.5).clip(0)
    patches = rng.uniform(0, 0.35) * (broad + rng.uniform(0, 1)).clip(0)
    specks = rng.uniform(0, 0.6) * (fine - rng.uniform(0.6, 1.5)).clip(0)
    return (depth * patches + depth**0.5 * specks).clip(0, 1) * table(dict.fromkeys(names, 1.0))[materials]


def _add_tumour(
    image: np.ndarray, materials: np.ndarray, drawn: dict[str, float], noise: np.ndarray, rng: np.random.Generator
) -> None:
    """A mottled core, in oedema that follows the white matter."""
    whites = np.argwhere(materials[::4, ::4, ::4] == MATERIAL["cerebral_white_matter"]) * 4
    centre, radius = np.asarray(rng.choice(whites)), rng.uniform(12, 38)
    box = tuple(slice(max(at - 55, 0), at + 55) for at in centre)
    offsets = Volume(image, np.eye(4)).cropped(box).positions() - centre.reshape(3, 1, 1, 1)
    distance = np.linalg.norm(offsets, axis=0) + 0.15 * radius * smooth_noise(image[box].shape, 14, rng)
    soaking = table(dict.fromkeys(_WHITE, 1.0) | {"cerebral_cortex": 0.35})[materials[box]]
    oedema = ((radius - distance) / 5).clip(0, 1) * soaking
    core = ((radius * rng.uniform(0.2, 0.7) - distance) / 2).clip(0, 1) * (soaking > 0)
    inner = rng.choice([drawn["lesion"], drawn["fluid"], drawn["grey"]]) * (1 + 0.15 * noise[box])
    image[box] += oedema * (drawn["lesion"] - image[box])
    image[box] += core * (inner - image[box])


def paint(
    materials: np.ndarray,
    contrast: str,
    rng: np.random.Generator,
    body: np.random.Generator | None = None,
    tumour_chance: float = _TUMOUR_CHANCE,
) -> np.ndarray:
    """A 1 mm map of materials as a flawless scanner would show it, with texture, and perhaps with lesions.

    ``body`` draws what belongs to the person. Seeded alike, it gives two contrasts the same texture and lesions.
    """
    body = body or rng
    drawn = {name: float(np.exp(rng.uniform(*np.log(limits)))) for name, limits in _RANGES[contrast].items()}
    weak, strong = sorted(_RANGES[contrast]["grey"], key=lambda level: abs(level - 1))
    drawn["grey"] = weak + (strong - weak) * rng.random() ** 1.5  # Clinical scans often show little contrast.
    drawn["fluid"] = drawn["grey"] * rng.uniform(*_RANGES[contrast]["fluid"])
    drawn["lesion"] *= drawn["grey"]
    levels = _brain_levels(contrast, drawn, rng) | _head_levels(contrast, drawn, rng)
    fine, broad = (smooth_noise(materials.shape, body.uniform(*mm), body) for mm in ((2, 5), (8, 20)))

    # What lies within white matter fades into it.
    white = table(dict.fromkeys(_WHITE, 1.0))
    faint = ((table(levels) - 1) * white)[materials]
    if body.random() < _PLAQUE_CHANCE:
        plaques = (fine + broad > body.uniform(2, 3)) & (materials == MATERIAL["cerebral_white_matter"])
        faint[plaques] = drawn["lesion"] - 1
    haze = _haze(materials, fine, broad, body) * (drawn["lesion"] - 1)
    image = np.where(white, 1, table(levels))[materials]
    image += separable.smooth(faint, [rng.uniform(0.3, 1.5)] * 3) * white[materials] + haze

    # Tissues vary by a share of what sets grey apart from white, so that weak contrasts keep their borders.
    spread = abs(drawn["grey"] - 1) + 0.12
    variation = {name: spread * rng.uniform(0.03, 0.22) for name in (*_WHITE, *_GREYNESS, "cerebral_cortex")}
    variation |= {name: levels[name] * rng.uniform(0, 0.25) for name in ("outer_csf", "dura", "choroid_plexus")}
    variation |= {name: levels[name] * rng.uniform(0.1, 0.5) for name in ("marrow", "diploe", "vein", "mucosa", "skin")}
    image += table(variation)[materials] * (0.6 * fine + broad)

    fatness = table({"flesh": body.uniform(-1, 0.3), "scalp": body.uniform(0, 2), "skin": body.uniform(-1.5, 1.5)}, -99)
    fat = (fatness[materials] + 0.4 * fine + 0.7 * broad).clip(0, 1)
    image += fat * (drawn["fat"] - image)
    if body.random() < tumour_chance:
        _add_tumour(image, materials, drawn, fine, body)
    return image.clip(0)
