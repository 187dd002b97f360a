# The Python that the GPU bundle's package is built for. Only its headers are used.
name: winnow-bundle
channels:
  - conda-forge
dependencies:
  - python=3.12
