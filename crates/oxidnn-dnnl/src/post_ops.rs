//! Lists of post-ops, as the caller gives them. `program::tail` translates them.

use crate::constants::{alg_kind, primitive_kind};
use crate::desc::Desc;
use crate::ffi::{Out, Status, destroy, guard, need, supported};
use oxidnn_primitives::{Error, Result, ensure};

const NAME: &str = "post-ops";

/// As in oneDNN.
const MAX_LEN: usize = 32;

/// A post-op as C gave it, which C can query again.
#[derive(Clone)]
pub(crate) enum Entry {
    Sum { scale: f32, zero_point: i32, data_type: i32 },
    Eltwise { algorithm: i32, alpha: f32, beta: f32 },
    Binary { algorithm: i32, operand: Box<Desc>, condition: Box<Desc> },
    Prelu { mask: i32 },
}

pub(crate) type PostOps = Vec<Entry>;

fn append(list: Option<&mut PostOps>, post_op: Entry) -> Result<()> {
    let list = need(list)?;
    supported!(list.len() < MAX_LEN, NAME, "more than {MAX_LEN} of them");
    list.push(post_op);
    Ok(())
}

fn entry(list: Option<&PostOps>, index: i32) -> Option<&Entry> {
    list?.get(usize::try_from(index).ok()?)
}

fn absent(index: i32, kind: &str) -> Error {
    Error::invalid(NAME, format!("there is no {kind} at index {index}"))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_create(out: Out<Box<PostOps>>) -> Status {
    guard(|| out.set(Box::default()))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_clone(out: Out<Box<PostOps>>, list: Option<&PostOps>) -> Status {
    guard(|| out.set(Box::new(need(list)?.clone())))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_destroy(list: Option<Box<PostOps>>) -> Status {
    destroy(list)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_len(list: Option<&PostOps>) -> i32 {
    list.map_or(-1, |list| list.len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_get_kind(list: Option<&PostOps>, index: i32) -> i32 {
    match entry(list, index) {
        Some(Entry::Sum { .. }) => primitive_kind::sum,
        Some(Entry::Eltwise { .. }) => primitive_kind::eltwise,
        Some(Entry::Binary { .. }) => primitive_kind::binary,
        Some(Entry::Prelu { .. }) => primitive_kind::prelu,
        None => primitive_kind::undefined_primitive,
    }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_append_sum(
    list: Option<&mut PostOps>,
    scale: f32,
    zero_point: i32,
    data_type: i32,
) -> Status {
    guard(|| append(list, Entry::Sum { scale, zero_point, data_type }))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_get_params_sum(
    list: Option<&PostOps>,
    index: i32,
    scale_out: Out<f32>,
    zero_point_out: Out<i32>,
    data_type_out: Out<i32>,
) -> Status {
    guard(|| {
        let Some(&Entry::Sum { scale, zero_point, data_type }) = entry(list, index) else {
            return Err(absent(index, "sum"));
        };
        scale_out.offer(scale);
        zero_point_out.offer(zero_point);
        data_type_out.offer(data_type);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_append_eltwise(
    list: Option<&mut PostOps>,
    algorithm: i32,
    alpha: f32,
    beta: f32,
) -> Status {
    guard(|| {
        let family = alg_kind::eltwise_relu..=alg_kind::eltwise_clip_v2_use_dst_for_bwd;
        let known = family.contains(&algorithm) && alg_kind::name(algorithm).is_some();
        ensure!(known, NAME, "{algorithm:#x} is not an eltwise algorithm");
        append(list, Entry::Eltwise { algorithm, alpha, beta })
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_get_params_eltwise(
    list: Option<&PostOps>,
    index: i32,
    algorithm_out: Out<i32>,
    alpha_out: Out<f32>,
    beta_out: Out<f32>,
) -> Status {
    guard(|| {
        let Some(&Entry::Eltwise { algorithm, alpha, beta }) = entry(list, index) else {
            return Err(absent(index, "eltwise"));
        };
        algorithm_out.set(algorithm).and(alpha_out.set(alpha)).and(beta_out.set(beta))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_append_binary(
    list: Option<&mut PostOps>,
    algorithm: i32,
    operand: Option<&Desc>,
) -> Status {
    dnnl_post_ops_append_binary_v2(list, algorithm, operand, None)
}

/// Only `binary_select` has a condition.
#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_append_binary_v2(
    list: Option<&mut PostOps>,
    algorithm: i32,
    operand: Option<&Desc>,
    condition: Option<&Desc>,
) -> Status {
    guard(|| {
        let known = (alg_kind::binary_add..=alg_kind::binary_select).contains(&algorithm);
        ensure!(known, NAME, "{algorithm:#x} is not a binary algorithm");
        need(operand)?.native()?;
        let condition = condition.filter(|_| algorithm == alg_kind::binary_select);
        let [operand, condition] = [operand, condition].map(|desc| Box::new(Desc::or_zero(desc)));
        append(list, Entry::Binary { algorithm, operand, condition })
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_get_params_binary<'a>(
    list: Option<&'a PostOps>,
    index: i32,
    algorithm_out: Out<i32>,
    operand_out: Out<&'a Desc>,
) -> Status {
    guard(|| {
        let Some(Entry::Binary { algorithm, operand, .. }) = entry(list, index) else {
            return Err(absent(index, "binary"));
        };
        algorithm_out.offer(*algorithm);
        operand_out.offer(operand);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_get_params_binary_v2<'a>(
    list: Option<&'a PostOps>,
    index: i32,
    algorithm_out: Out<i32>,
    operand_out: Out<&'a Desc>,
    condition_out: Out<&'a Desc>,
) -> Status {
    if let Some(Entry::Binary { condition, .. }) = entry(list, index) {
        condition_out.offer(condition);
    }
    dnnl_post_ops_get_params_binary(list, index, algorithm_out, operand_out)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_append_prelu(list: Option<&mut PostOps>, mask: i32) -> Status {
    guard(|| append(list, Entry::Prelu { mask }))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_post_ops_get_params_prelu(
    list: Option<&PostOps>,
    index: i32,
    out: Out<i32>,
) -> Status {
    guard(|| match entry(list, index) {
        Some(&Entry::Prelu { mask }) => out.set(mask),
        _ => Err(absent(index, "prelu")),
    })
}
