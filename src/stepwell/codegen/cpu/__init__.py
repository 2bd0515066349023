"""All that knows of registers and caches. `choose` writes each kernel's schedule; `pack` and `emit` obey it."""
