//! oneDNN's microkernels. The caller shares out the work, so they run on its thread alone.

mod brgemm;
mod operands;
mod transform;
