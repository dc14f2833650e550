"""The lessons and the assignments. They are installed with the library, as `cmrlab.notebooks`."""
