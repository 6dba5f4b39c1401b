"""Large deformation diffeomorphic metric mapping, by geodesic shooting from a template."""

from .maps import invert, jacobian, pull
from .registration import Registration, Space, Subject
from .settings import RegistrationSettings

__all__ = ["Registration", "RegistrationSettings", "Space", "Subject", "invert", "jacobian", "pull"]
