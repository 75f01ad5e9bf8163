//! Attributes of primitives.
//!
//! Some only permit less than oxidnn does anyway, which sums in `f32` or exactly, and always in the same
//! order. Those are kept for their getters.

mod quantisation;

use crate::constants::{accumulation_mode, fpmath_mode, rounding_mode, scratchpad_mode};
use crate::ffi::{Out, Status, destroy, guard, need, supported};
use crate::post_ops::PostOps;
use oxidnn_primitives::{Result, ensure};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::{AtomicI32, Ordering};

const NAME: &str = "attribute";

static DEFAULT_FPMATH_MODE: AtomicI32 = AtomicI32::new(fpmath_mode::strict);

/// The form of an argument's scales or zero points.
#[derive(Clone)]
pub(crate) struct Quantisation {
    /// Has a bit for each axis along which they vary.
    pub(crate) mask: i32,
    /// How many neighbours share a value, on each of the last axes.
    pub(crate) groups: Vec<usize>,
    pub(crate) data_type: i32,
    pub(crate) on_host: bool,
}

impl Quantisation {
    pub(crate) fn along(mask: i32, data_type: i32) -> Self {
        Quantisation { mask, groups: Vec::new(), data_type, on_host: false }
    }
}

/// A recurrent layer has the values themselves, and they lead from floats to bytes.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct RnnQuantisation {
    /// The scale and the shift.
    pub(crate) data: Option<[f32; 2]>,
    pub(crate) weights: RnnWeightScales,
    pub(crate) projection: RnnWeightScales,
}

impl RnnQuantisation {
    pub(crate) fn data(&self) -> [f32; 2] {
        self.data.unwrap_or([1.0, 0.0])
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct RnnWeightScales {
    pub(crate) mask: i32,
    pub(crate) values: Vec<f32>,
}

impl Default for RnnWeightScales {
    fn default() -> Self {
        RnnWeightScales { mask: 0, values: vec![1.0] }
    }
}

/// Each mode's default is 0.
#[derive(Clone, Default)]
pub(crate) struct Attributes {
    pub(crate) post_ops: PostOps,
    /// By the argument's number.
    pub(crate) scales: BTreeMap<i32, Quantisation>,
    pub(crate) zero_points: BTreeMap<i32, Quantisation>,
    pub(crate) rnn: RnnQuantisation,
    pub(crate) scratchpad_mode: i32,
    pub(crate) fpmath_mode: i32,
    fpmath_for_integers: i32,
    accumulation_mode: i32,
    deterministic: i32,
}

/// Refuses a mode that has no name.
fn known(mode: i32, name: fn(i32) -> Option<&'static CStr>) -> Result<i32> {
    ensure!(name(mode).is_some(), NAME, "there is no mode {mode}");
    Ok(mode)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_create(out: Out<Box<Attributes>>) -> Status {
    let fpmath_mode = DEFAULT_FPMATH_MODE.load(Ordering::Relaxed);
    guard(|| out.set(Box::new(Attributes { fpmath_mode, ..Attributes::default() })))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_clone(
    out: Out<Box<Attributes>>,
    attributes: Option<&Attributes>,
) -> Status {
    guard(|| out.set(Box::new(need(attributes)?.clone())))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_destroy(attributes: Option<Box<Attributes>>) -> Status {
    destroy(attributes)
}

/// Exports the getter and the setter of a field. `$check` gives the value to keep, or refuses it.
macro_rules! modes {
    ($($field:ident: $getter:ident, $setter:ident, $check:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $getter(attributes: Option<&Attributes>, out: Out<i32>) -> Status {
            guard(|| out.set(need(attributes)?.$field))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $setter(attributes: Option<&mut Attributes>, value: i32) -> Status {
            let check: fn(i32) -> Result<i32> = $check;
            guard(|| {
                need(attributes)?.$field = check(value)?;
                Ok(())
            })
        }
    )*};
}

modes! {
    scratchpad_mode: dnnl_primitive_attr_get_scratchpad_mode, dnnl_primitive_attr_set_scratchpad_mode,
        |mode| known(mode, scratchpad_mode::name);
    fpmath_mode: dnnl_primitive_attr_get_fpmath_mode, dnnl_primitive_attr_set_fpmath_mode,
        |mode| known(mode, fpmath_mode::name);
    deterministic: dnnl_primitive_attr_get_deterministic, dnnl_primitive_attr_set_deterministic,
        |value| Ok(i32::from(value != 0));
    accumulation_mode: dnnl_primitive_attr_get_accumulation_mode, dnnl_primitive_attr_set_accumulation_mode,
        |mode| known(mode, accumulation_mode::name);
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_get_fpmath_mode_v2(
    attributes: Option<&Attributes>,
    mode: Out<i32>,
    for_integers: Out<i32>,
) -> Status {
    guard(|| {
        let attributes = need(attributes)?;
        mode.offer(attributes.fpmath_mode);
        for_integers.offer(attributes.fpmath_for_integers);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_set_fpmath_mode_v2(
    attributes: Option<&mut Attributes>,
    mode: i32,
    for_integers: i32,
) -> Status {
    guard(|| {
        let attributes = need(attributes)?;
        attributes.fpmath_mode = known(mode, fpmath_mode::name)?;
        attributes.fpmath_for_integers = i32::from(for_integers != 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_get_default_fpmath_mode(out: Out<i32>) -> Status {
    guard(|| out.set(DEFAULT_FPMATH_MODE.load(Ordering::Relaxed)))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_set_default_fpmath_mode(mode: i32) -> Status {
    guard(|| {
        DEFAULT_FPMATH_MODE.store(known(mode, fpmath_mode::name)?, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_get_rounding(
    attributes: Option<&Attributes>,
    _: i32,
    out: Out<i32>,
) -> Status {
    guard(|| need(attributes).and_then(|_| out.set(rounding_mode::environment)))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_set_rounding(
    attributes: Option<&mut Attributes>,
    _: i32,
    mode: i32,
) -> Status {
    guard(|| {
        need(attributes)?;
        let usual = known(mode, rounding_mode::name)? == rounding_mode::environment;
        supported!(usual, NAME, "stochastic rounding");
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_get_post_ops<'a>(
    attributes: Option<&'a Attributes>,
    out: Out<&'a PostOps>,
) -> Status {
    guard(|| out.set(&need(attributes)?.post_ops))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_attr_set_post_ops(
    attributes: Option<&mut Attributes>,
    post_ops: Option<&PostOps>,
) -> Status {
    guard(|| {
        need(attributes)?.post_ops = need(post_ops)?.clone();
        Ok(())
    })
}
