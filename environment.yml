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
  - pip
  - pip:
      - --editable .[demons]
