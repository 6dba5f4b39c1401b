"""Large deformation diffeomorphic metric mapping, by geodesic shooting from a template."""

from .maps import invert, jacobian, pull
from .registration import Registration
from .rounds import build_template
from .settings import RegistrationSettings
from .space import Space
from .subject import Subject

__all__ = ["Registration", "RegistrationSettings", "Space", "Subject", "build_template", "invert", "jacobian", "pull"]
