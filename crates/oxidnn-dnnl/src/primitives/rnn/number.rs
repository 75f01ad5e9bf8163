//! The numbers of a recurrent layer's arguments.

use crate::constants::arg;
pub(super) use arg::{
    bias as BIAS, dst as DST, dst_1 as LAST_STATE, dst_2 as LAST_CELL_STATE, src as SRC,
    src_1 as STATE, src_2 as CELL_STATE, src_3 as ATTENTION, weights as WEIGHTS,
    weights_1 as STATE_WEIGHTS, weights_2 as PEEPHOLES, weights_3 as PROJECTION,
};

pub(super) const fn gradient(number: i32) -> i32 {
    number + arg::diff_src - arg::src
}
