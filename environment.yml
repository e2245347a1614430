# Every back end from conda-forge: conda env create -f environment.yml
name: ioc-models
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - casadi>=3.8.1
  - cyipopt
  - ipopt
  - pip
  - pip:
      - .
