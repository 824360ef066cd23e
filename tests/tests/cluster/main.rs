//! Cluster pools from end to end: on a real Slurm, and on a stand-in for PBS. `make test-cluster` runs them.

mod failures;
mod pbs;
mod support;
mod sweep;
mod time;
