//! Arithmetic, comparisons, logic and casts.

use super::{Node, Table, Translation, in_floats, scalar_like};
use crate::half::{is_half, widened};
use crate::onnx::small_types::SmallType;
use crate::onnx::tensor::data_type;
use oxidnn_ops::internal::BitCast;
use oxidnn_ops::ops::{Binary, BinaryOp, Eltwise, Formula, Sum};
use oxidnn_ops::{DataType, Result, Tensor};

/// Up to this whole power, repeated multiplication is much the faster.
const MAX_MULTIPLIED_POWER: f32 = 8.0;

pub(super) const OPERATORS: Table = &[
    ("Abs", |node| unary(node, Eltwise::Abs)),
    ("Acos", |node| of_one(node, Formula::Acos)),
    ("Acosh", |node| of_one(node, Formula::Acosh)),
    ("Add", |node| binary(node, BinaryOp::Add)),
    ("And", |node| of_two(node, Formula::And)),
    ("Asin", |node| of_one(node, Formula::Asin)),
    ("Asinh", |node| of_one(node, Formula::Asinh)),
    ("Atan", |node| of_one(node, Formula::Atan)),
    ("Atanh", |node| of_one(node, Formula::Atanh)),
    ("BitCast", bit_cast),
    ("BitShift", |node| {
        let formula = node
            .choice("direction", &[("LEFT", Formula::ShiftLeft), ("RIGHT", Formula::ShiftRight)])?;
        of_two(node, formula)
    }),
    ("BitwiseAnd", |node| of_two(node, Formula::And)),
    ("BitwiseNot", not),
    ("BitwiseOr", |node| of_two(node, Formula::Or)),
    ("BitwiseXor", |node| of_two(node, Formula::Xor)),
    ("Cast", cast),
    ("CastLike", cast_like),
    ("Ceil", |node| of_one(node, Formula::Ceil)),
    ("Cos", |node| of_one(node, Formula::Cos)),
    ("Cosh", |node| of_one(node, Formula::Cosh)),
    ("Div", |node| binary(node, BinaryOp::Div)),
    ("Equal", |node| of_two(node, Formula::Equal)),
    ("Erf", |node| unary(node, Eltwise::Erf)),
    ("Exp", |node| unary(node, Eltwise::Exp)),
    ("Expm1", |node| of_one(node, Formula::ExpM1)),
    ("Floor", |node| of_one(node, Formula::Floor)),
    ("Greater", |node| node.compute(|[a, b], []| b.apply(Formula::Less, &[a]))),
    ("GreaterOrEqual", |node| node.compute(|[a, b], []| b.apply(Formula::LessOrEqual, &[a]))),
    ("IsInf", is_infinite),
    ("IsNaN", |node| node.compute(|[x], []| x.apply(Formula::NotEqual, &[x]))),
    ("Less", |node| of_two(node, Formula::Less)),
    ("LessOrEqual", |node| of_two(node, Formula::LessOrEqual)),
    ("Log", |node| unary(node, Eltwise::Log)),
    ("Log1p", |node| of_one(node, Formula::Ln1p)),
    ("Max", |node| node.compute_variadic(|x, others| fold(BinaryOp::Max, x, others))),
    ("Mean", |node| node.compute_variadic(mean)),
    ("Min", |node| node.compute_variadic(|x, others| fold(BinaryOp::Min, x, others))),
    ("Mod", modulo),
    ("Mul", |node| binary(node, BinaryOp::Mul)),
    ("Neg", |node| node.compute(|[x], []| scaled(x, -1.0))),
    ("Not", not),
    ("Or", |node| of_two(node, Formula::Or)),
    ("Pow", |node| node.compute(|[x, exponent], []| power(x, exponent))),
    ("Reciprocal", |node| unary(node, Eltwise::Reciprocal)),
    ("Round", |node| unary(node, Eltwise::Round)),
    ("Sign", |node| of_one(node, Formula::Sign)),
    ("Sin", |node| of_one(node, Formula::Sin)),
    ("Sinh", |node| of_one(node, Formula::Sinh)),
    ("Sqrt", |node| unary(node, Eltwise::Sqrt)),
    ("Sub", |node| binary(node, BinaryOp::Sub)),
    ("Sum", |node| node.compute_variadic(sum)),
    ("Tan", |node| of_one(node, Formula::Tan)),
    ("Where", select),
    ("Xor", |node| of_two(node, Formula::Xor)),
];

/// Like [`Tensor::map`], but the simple functions also take integers.
pub(super) fn mapped(x: &Tensor, function: Eltwise) -> Result<Tensor> {
    match function {
        _ if x.data_type().is_float() => x.map(function),
        Eltwise::Abs
            if matches!(
                x.data_type(),
                DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64
            ) =>
        {
            Ok(x.clone())
        }
        Eltwise::Abs => fold(BinaryOp::Max, x, &[&scaled(x, -1.0)?]),
        Eltwise::Relu => fold(BinaryOp::Max, x, &[&scalar_like(x, 0)?]),
        Eltwise::Clip { min, max } => {
            let raised = fold(BinaryOp::Max, x, &[&scalar_like(x, min)?])?;
            fold(BinaryOp::Min, &raised, &[&scalar_like(x, max)?])
        }
        _ => x.map(function),
    }
}

pub(super) fn scaled(x: &Tensor, scale: f32) -> Result<Tensor> {
    if scale == 1.0 {
        Ok(x.clone())
    } else if x.data_type().computes_in_f32() {
        // Adding -0 leaves the sign of either zero as it is.
        x.map(Eltwise::Linear { scale, shift: -0.0 })
    } else if scale.fract() == 0.0 {
        x.mul(&scalar_like(x, scale)?)
    } else {
        in_floats(x, |x| x.mul(&scalar_like(x, scale)?))
    }
}

pub(super) fn unary(node: &Node<'_>, function: Eltwise) -> Result<Translation> {
    node.compute(move |[x], []| mapped(x, function))
}

pub(super) fn binary(node: &Node<'_>, op: BinaryOp) -> Result<Translation> {
    node.compute(move |[a, b], []| a.apply(Binary::new(op), &[b]))
}

fn of_one(node: &Node<'_>, formula: Formula) -> Result<Translation> {
    node.compute(move |[x], []| x.apply(formula, &[]))
}

fn of_two(node: &Node<'_>, formula: Formula) -> Result<Translation> {
    node.compute(move |[a, b], []| a.apply(formula, &[b]))
}

pub(super) fn fold(op: BinaryOp, first: &Tensor, others: &[&Tensor]) -> Result<Tensor> {
    others.iter().try_fold(first.clone(), |result, other| result.apply(Binary::new(op), &[other]))
}

fn sum(first: &Tensor, others: &[&Tensor]) -> Result<Tensor> {
    let are_alike = || others.iter().all(|other| other.dims() == first.dims());
    if others.len() > 1 && are_alike() && first.data_type().computes_in_f32() {
        return first.apply(Sum::new(), others);
    }
    fold(BinaryOp::Add, first, others)
}

fn mean(first: &Tensor, others: &[&Tensor]) -> Result<Tensor> {
    sum(first, others)?.div(&scalar_like(first, others.len() as i64 + 1)?)
}

fn select(node: &mut Node<'_>) -> Result<Translation> {
    node.typed_like(1).compute(|[choice, a, b], []| choice.apply(Formula::Select, &[a, b]))
}

fn modulo(node: &mut Node<'_>) -> Result<Translation> {
    let formula = if node.flag("fmod")? { Formula::Remainder } else { Formula::Modulo };
    of_two(node, formula)
}

/// -1 has every bit set, and is true.
fn not(node: &mut Node<'_>) -> Result<Translation> {
    node.compute(|[x], []| x.apply(Formula::Xor, &[&scalar_like(x, -1)?]))
}

fn is_infinite(node: &mut Node<'_>) -> Result<Translation> {
    let below = node.long("detect_negative")? != Some(0);
    let above = node.long("detect_positive")? != Some(0);
    node.compute(move |[x], []| {
        let (x, sought) = match (below, above) {
            (true, true) => (mapped(x, Eltwise::Abs)?, f32::INFINITY),
            (true, false) => (x.clone(), f32::NEG_INFINITY),
            (false, true) => (x.clone(), f32::INFINITY),
            (false, false) => (x.clone(), f32::NAN),
        };
        x.apply(Formula::Equal, &[&scalar_like(&x, sought)?])
    })
}

fn power(x: &Tensor, exponents: &Tensor) -> Result<Tensor> {
    let is_simple = x.data_type().computes_in_f32()
        && exponents.placeholder_number().is_none()
        && exponents.desc().element_count() == 1
        && exponents.rank() <= x.rank();
    let exponent = if is_simple { exponents.cast(DataType::F32)?.item()? } else { f32::NAN };
    let power = match exponent.abs() {
        0.5 => x.map(Eltwise::Sqrt)?,
        1.0 => x.clone(),
        whole @ 2.0..=MAX_MULTIPLIED_POWER if whole.fract() == 0.0 => {
            (2..whole as usize).try_fold(x.map(Eltwise::Square)?, |power, _| power.mul(x))?
        }
        _ => return x.apply(Formula::Pow, &[exponents]),
    };
    if exponent < 0.0 { power.map(Eltwise::Reciprocal) } else { Ok(power) }
}

fn cast(node: &mut Node<'_>) -> Result<Translation> {
    let number = node.required("to", Node::long)?;
    ignore_8_bit_float_rules(node)?;
    if let Some(small) = SmallType::of(number) {
        return cast_to_small::<1>(node, small);
    }
    let to = data_type(number)?;
    node.half_type = is_half(to).then_some(to);
    node.compute(move |[x], []| converted(x, to))
}

fn cast_like(node: &mut Node<'_>) -> Result<Translation> {
    ignore_8_bit_float_rules(node)?;
    if let Some(&Some(small)) = node.small_inputs.get(1) {
        return cast_to_small::<2>(node, small);
    }
    let half_type = node.typed_like(1).half_type;
    node.compute(move |[x, example], []| {
        let held = example.data_type();
        converted(x, half_type.filter(|_| held == DataType::F32).unwrap_or(held))
    })
}

/// An integer keeps its low bits. For a float out of range the result is undefined: as in ONNX's
/// reference, it is 0.
fn cast_to_small<const INPUTS: usize>(
    node: &mut Node<'_>,
    small: SmallType,
) -> Result<Translation> {
    let SmallType::Integer { bits, is_signed } = small else {
        return Err(node.op.unsupported(format!("it casts to a float of {} bits", small.bits())));
    };
    node.small_output = Some(small);
    let (mask, sign) = ((1 << bits) - 1, i64::from(is_signed) << (bits - 1));
    node.compute(move |inputs: [_; INPUTS], []| {
        let x = inputs[0].cast(DataType::I64)?;
        let (mask, sign) = (scalar_like(&x, mask)?, scalar_like(&x, sign)?);
        let mut low = x.apply(Formula::And, &[&mask])?.apply(Formula::Xor, &[&sign])?.sub(&sign)?;
        if inputs[0].data_type().is_float() {
            low = low
                .apply(Formula::Equal, &[&x])?
                .apply(Formula::Select, &[&x, &scalar_like(&x, 0)?])?;
        }
        low.cast(small.held_type())
    })
}

fn bit_cast(node: &mut Node<'_>) -> Result<Translation> {
    let to = data_type(node.required("to", Node::long)?)?;
    if is_half(to) || node.half_type.is_some() {
        return Err(node.op.unsupported("it reads or gives f16 or bf16"));
    }
    node.compute(move |[x], []| x.apply(BitCast(to), &[]))
}

/// A cast to a half type rounds, and stays in `f32`.
fn converted(x: &Tensor, to: DataType) -> Result<Tensor> {
    widened(&x.cast(to)?)
}

fn ignore_8_bit_float_rules(node: &mut Node<'_>) -> Result<()> {
    node.flag("saturate")?;
    node.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())])
}
