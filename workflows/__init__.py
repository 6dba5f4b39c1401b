"""Short `init_*_wf` builders: wiring only."""

from .. import interfaces as interfaces  # Keeps Nipype offline, before any builder imports it.
