//! Questions about a primitive descriptor.

use super::{Handle, Primitive};
use crate::constants::{arg, primitive_kind, prop_kind, query};
use crate::cpu::engine;
use crate::desc::{Desc, Dims, ZERO};
use crate::ffi::{Answer, Out, Status, guard, need};
use oxidnn_primitives::{Error, Result};
use std::ffi::c_void;
use std::ptr;

/// Defines [`Fact`], and how each of its kinds answers.
macro_rules! facts {
    ($($variant:ident($type:ty) => $answer:expr,)*) => {
        /// A setting of a primitive, kept for the query that asks for it.
        #[derive(Clone)]
        pub(crate) enum Fact {
            $($variant($type),)*
        }

        $(impl From<$type> for Fact {
            fn from(value: $type) -> Self {
                Fact::$variant(value)
            }
        })*

        impl Fact {
            fn answer(&self) -> Answer {
                match self {
                    $(Fact::$variant(value) => ($answer as fn(&$type) -> Answer)(value),)*
                }
            }
        }
    };
}

facts! {
    Int(i32) => |value| Answer::Int(*value),
    Long(i64) => |value| Answer::Long(*value),
    Float(f32) => |value| Answer::Float(*value),
    Dims(Dims) => Answer::address,
    Floats(Vec<f32>) => |values| Answer::address(&values[..]),
}

fn is_scale_or_zero_point(number: i32) -> bool {
    number & (arg::attr_scales | arg::attr_zero_points) != 0
}

impl Primitive {
    /// The descriptor that a query for one asks for, which is zero if there is no such argument.
    fn desc(&self, what: i32, index: i32) -> Option<&Desc> {
        if self.context.kind == primitive_kind::rnn
            && (query::src_md..=query::diff_dst_md).contains(&what)
        {
            return Some(self.recurrent_desc(what, index).unwrap_or(&ZERO));
        }
        let listed = arg::multiple_src.saturating_add(index.max(0));
        let numbers: &[i32] = match (what, index) {
            (query::src_md, 0) => &[arg::src, listed],
            (query::src_md, 1) => &[arg::mean, arg::src_1, listed],
            (query::src_md, 2) => &[arg::variance, arg::src_2, listed],
            (query::src_md, 3..) => &[listed],
            (query::dst_md, 0) => &[arg::dst],
            (query::dst_md, 1) => &[arg::mean],
            (query::dst_md, 2) => &[arg::variance],
            (query::weights_md, 0) => &[arg::weights, arg::scale, arg::shift],
            (query::weights_md, 1) => &[arg::bias, arg::shift, arg::scale],
            (query::diff_src_md, 0) => &[arg::diff_src],
            (query::diff_dst_md, 0) => &[arg::diff_dst],
            (query::diff_src_md | query::diff_dst_md, 1) => &[arg::diff_src_1],
            (query::diff_weights_md, 0) => &[arg::diff_weights, arg::diff_scale, arg::diff_shift],
            (query::diff_weights_md, 1) => &[arg::diff_bias, arg::diff_shift, arg::diff_scale],
            (query::workspace_md, 0) => &[arg::workspace],
            (query::scratchpad_md, 0) => &[arg::scratchpad],
            // oneDNN leaves it to the caller to describe scales and zero points.
            (query::exec_arg_md, _) if is_scale_or_zero_point(index) => &[],
            (query::exec_arg_md, _) => &[index],
            (query::src_md..=query::scratchpad_md, _) => &[],
            _ => return None,
        };
        // RMS norm has no mean, but oneDNN describes one.
        let stand_in = |number| if number == arg::mean { arg::variance } else { number };
        let find = |number| {
            self.program.argument(number).or_else(|| self.program.argument(stand_in(number)))
        };
        let argument = numbers.iter().copied().find_map(find);
        Some(argument.map_or(&ZERO, |argument| &argument.desc))
    }

    /// A recurrent layer's weights are counted as far as it has them.
    fn recurrent_desc(&self, what: i32, index: i32) -> Option<&Desc> {
        let is_gradient = (what - query::src_md) % 2 == 1;
        let shift = if is_gradient { arg::diff_src - arg::src } else { 0 };
        let (desc, index) = (
            |number: i32| Some(&self.program.argument(number + shift)?.desc),
            usize::try_from(index).ok()?,
        );
        match what - i32::from(is_gradient) {
            query::src_md => desc(*[arg::src, arg::src_1, arg::src_2].get(index)?),
            query::dst_md => desc(*[arg::dst, arg::dst_1, arg::dst_2].get(index)?),
            _ => (arg::weights..=arg::weights_3).chain([arg::bias]).filter_map(desc).nth(index),
        }
    }

    /// Scales, zero points and the scratchpad do not count.
    fn count(&self, written: bool) -> Answer {
        let counted = self.program.arguments.iter().filter(|argument| {
            argument.written == written
                && argument.number != arg::scratchpad
                && !is_scale_or_zero_point(argument.number)
        });
        Answer::Int(counted.count() as i32)
    }

    pub(crate) fn answer(&self, what: i32, index: i32) -> Result<Answer> {
        let (context, program) = (&self.context, &self.program);
        Ok(match what {
            query::engine | query::scratchpad_engine => Answer::address(engine()?),
            query::reorder_src_engine | query::reorder_dst_engine
                if context.kind == primitive_kind::reorder =>
            {
                Answer::address(engine()?)
            }
            query::primitive_kind => Answer::Int(context.kind),
            query::prop_kind if context.prop_kind != prop_kind::undef => {
                Answer::Int(context.prop_kind)
            }
            query::impl_info_str => Answer::address(self.implementation.as_c_str()),
            query::num_of_inputs_s32 => self.count(false),
            query::num_of_outputs_s32 => self.count(true),
            query::memory_consumption_s64 => {
                Answer::Long(match program.argument(arg::scratchpad) {
                    Some(_) => 0,
                    None => program.scratch_size() as i64,
                })
            }
            query::cache_blob_id_size_s64 => Answer::Long(0),
            query::cache_blob_id => Answer::Pointer(ptr::null()),
            _ => {
                let fact = context.facts.iter().find(|fact| fact.0 == what);
                let answer = fact.map(|fact| fact.1.answer());
                let answer = answer.or_else(|| self.desc(what, index).map(Answer::address));
                answer.ok_or_else(|| Error::unsupported("query", format!("number {what}")))?
            }
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_query(
    handle: Option<&Handle>,
    what: i32,
    index: i32,
    out: Out<c_void>,
) -> Status {
    guard(|| out.answer(need(handle)?.answer(what, index)?))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_query_md(
    handle: Option<&Handle>,
    what: i32,
    index: i32,
) -> Option<&Desc> {
    handle?.desc(what, index)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_query_s32(handle: Option<&Handle>, what: i32, index: i32) -> i32 {
    match handle.map(|handle| handle.answer(what, index)) {
        Some(Ok(Answer::Int(value))) => value,
        _ => 0,
    }
}
