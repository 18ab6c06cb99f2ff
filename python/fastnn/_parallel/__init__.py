"""Data-parallel `fit` and `evaluate` over MPI. Importing its modules needs mpi4py."""
