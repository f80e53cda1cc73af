"""HDF5, with the data frames that pandas stores in it."""
