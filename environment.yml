# Every back end: conda env create -f environment.yml. CasADi comes from pip, since conda-forge's may be too old.
name: ioc-models
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - cyipopt
  - ipopt
  - pip
  - pip:
      - .
