"""Image classification with Fisher vectors of raw patches, after Chen et al. (2018)."""

import lazy_loader

from fvrepro.persistence import migrations

migrations.install_import_hook()

# The public names are listed in __init__.pyi. Each loads on first use, so commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
