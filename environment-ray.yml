# Ray Serve, for `make test-ray`. Python matches environment.yml, whose build of winnow it imports.
name: winnow-ray
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy>=2
  - ml_dtypes
  - pytest
  - pip
  - pip:
      - ray[serve]>=2.50,<3
