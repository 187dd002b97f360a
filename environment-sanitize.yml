# What `make asan` and `make fuzz` add, in a folder of its own.
name: winnow-sanitize
channels:
  - conda-forge
dependencies:
  - clangxx=22
  - compiler-rt=22  # The sanitizers' libraries and libFuzzer.
  - llvm-tools=22  # Names the lines in their reports.
