"""What each op is: its syntax, constraints and result types. Importing this package defines them all."""

import importlib
import pkgutil

for _dialect in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_dialect.name}")
