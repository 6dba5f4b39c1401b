"""The contrasts that sparsebrain knows, and how tissues look in each."""

DARK_TO_BRIGHT = {
    "T1w": ("CSF", "GM", "WM"),
    "T2w": ("WM", "GM", "CSF"),
    "PDw": ("WM", "GM", "CSF"),
    "FLAIR": ("CSF", "WM", "GM"),
}
CONTRASTS = tuple(DARK_TO_BRIGHT)

TISSUES = ("GM", "WM", "CSF")
"""In the order of their labels, from 1."""

SHARES = {"GM": 0.45, "WM": 0.37, "CSF": 0.18}
"""About how much of a brain mask each tissue fills: a starting point, never a result."""
