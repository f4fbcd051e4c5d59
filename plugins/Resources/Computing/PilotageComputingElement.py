"""Where DIRAC's loader looks for `LocalCE = Pilotage`, before it looks in any extension.

An entry point would make Pilotage an extension of every DIRAC beside it, and a site director tells all its
pilots to install its extensions. The folders above have no `__init__.py`, so they hide nobody's package.
"""

from pilotage.integrations.dirac.element import PilotageComputingElement

__all__ = ["PilotageComputingElement"]
