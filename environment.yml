# conda env create -f environment.yml, in this folder. Python is unpinned so that pytorch3d can choose it.
name: cmrlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch
  - pytorch3d
  - nibabel
  - ipywidgets
  - pyvista
  - matplotlib
  - jupyterlab
  - numpy<2 # pytorch3d's builds of torch need it
  - nbclient<0.10.3 # later builds install on Python 3.9, but fail there
  - pip
  - pip:
      - --editable .[demons]
