"""What to build: the recipe schema, the shipped recipes, and one module per corpus."""

import sys

from ..common import errors

# Users import UserError from here. A submodule must be in sys.modules to be imported from, as os.path is.
sys.modules[f"{__name__}.errors"] = errors
