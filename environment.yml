# From this folder: conda env create -f environment.yml && conda activate warplab && warplab lab
name: warplab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # NVIDIA's compilers come as wheels, so pip installs the same pinned versions as ./run does.
  - pip:
      - --requirement requirements.lock
      - --editable .
