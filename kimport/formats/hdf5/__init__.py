"""HDF5 as checked entries and arrays. libhdf5 parses it in a second process."""
