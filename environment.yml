name: fvrepro
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.15
  - numba>=0.61
  - numpy>=2.0
  - scipy>=1.14
  - scikit-learn>=1.7
  - pip
  - pip:
      - --editable .[test]
