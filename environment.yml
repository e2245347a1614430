# Every back end: conda env create -f environment.yml. pip builds cyipopt against this IPOPT, which needs a C compiler.
name: ioc-models
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - ipopt
  - pip
  - pkg-config
  - pip:
      - .
      - cyipopt>=1.7
