# The GPU simulator: see docs/gpusim.md.
