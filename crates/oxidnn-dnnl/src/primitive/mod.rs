//! Primitive descriptors, and primitives, which are the same thing once planning is done.

mod execute;
mod log;
mod query;

pub(crate) use query::Fact;

use crate::attributes::Attributes;
use crate::constants::{arg, primitive_kind, prop_kind, status, text};
use crate::cpu::workers;
use crate::desc::Desc;
use crate::ffi::{Out, Status, destroy, guard, need, supported};
use crate::program::{Builder, Execution, Program, TensorId, Types};
use crate::recent::Recent;
use oxidnn_primitives::{Cpu, Lock, Result, ensure};
use std::ffi::CString;
use std::sync::Arc;
use std::time::Instant;

/// What C holds a pointer to. Clones share the plans.
pub(crate) type Handle = Arc<Primitive>;

/// Where a creating function leaves its descriptor, with the arguments that they all have.
pub(crate) type Creation<'a> = (Out<Box<Handle>>, Option<&'a Cpu>, Option<&'a Attributes>);

/// The direction of a primitive.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    /// It has no other.
    Only,
    /// For this `prop_kind`.
    Forward(i32),
    /// For this `prop_kind`, with the forward primitive as a hint.
    Backward(i32, Option<&'a Handle>),
}

type Translate = dyn Fn(&mut Builder<'_>, &mut Context) -> Result<()> + Send + Sync;

/// What a translation knows of its primitive, and what it notes for queries.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) kind: i32,
    pub(crate) prop_kind: i32,
    hint: Option<Handle>,
    facts: Vec<(i32, Fact)>,
}

impl Context {
    /// Notes the answer to one of `constants::query`.
    pub(crate) fn note(&mut self, what: i32, fact: impl Into<Fact>) {
        self.facts.push((what, fact.into()));
    }

    pub(crate) fn is_forward(&self) -> bool {
        self.prop_kind < prop_kind::backward
    }

    pub(crate) fn is_training(&self) -> bool {
        self.prop_kind == prop_kind::forward_training
    }

    /// The descriptor of an argument of the forward primitive.
    pub(crate) fn hinted(&self, number: i32) -> Option<&Desc> {
        Some(&self.hint.as_ref()?.program.argument(number)?.desc)
    }

    /// Declares the two gradients of a primitive that changes the shape. Open layouts follow the hint.
    pub(crate) fn hinted_gradients(
        &self,
        program: &mut Builder<'_>,
        diff_dst: &Desc,
        diff_src: &Desc,
    ) -> Result<[TensorId; 2]> {
        let gradients =
            [program.input(arg::diff_dst, diff_dst)?, program.output(arg::diff_src, diff_src)?];
        for (gradient, number) in gradients.into_iter().zip([arg::dst, arg::src]) {
            if let Some(desc) = self.hinted(number) {
                program.settle_without_gaps(gradient, desc.native()?.clone());
            }
        }
        Ok(gradients)
    }
}

pub(crate) struct Primitive {
    pub(crate) context: Context,
    pub(crate) program: Program,
    pub(crate) implementation: CString,
    attributes: Attributes,
    /// Kept so that the next implementation can be planned.
    translate: Arc<Translate>,
    skipped: usize,
    /// The programs that executions have needed.
    variants: Lock<Recent<Execution>>,
}

fn builder<'a>(context: &Context, attributes: &Attributes, skipped: usize) -> Result<Builder<'a>> {
    let types = match context.kind {
        primitive_kind::reorder | primitive_kind::concat | primitive_kind::shuffle => Types::All,
        _ if context.is_forward() => Types::Numbers,
        _ => Types::Floats,
    };
    let operation = text(primitive_kind::name(context.kind));
    Ok(Builder::new(workers()?, operation, types, attributes.clone()).skipping(skipped))
}

impl Primitive {
    fn translate_for(&self, execution: &Execution) -> Result<Program> {
        // A later program has steps of its own, whose implementations the caller has not chosen.
        let mut builder =
            builder(&self.context, &self.attributes, 0)?.for_execution(&self.program, execution);
        (self.translate)(&mut builder, &mut self.context.clone())?;
        builder.finish()
    }

    fn plan(
        mut context: Context,
        attributes: Attributes,
        translate: Arc<Translate>,
        skipped: usize,
    ) -> Result<Handle> {
        let (started, mut builder) = (Instant::now(), builder(&context, &attributes, skipped)?);
        translate(&mut builder, &mut context)?;
        let (operation, program) = (builder.name, builder.finish()?);
        let may_be_open = [primitive_kind::matmul, primitive_kind::reorder].contains(&context.kind);
        let is_fixed = program.arguments.iter().all(|argument| !argument.desc.is_open());
        supported!(may_be_open || is_fixed, operation, "sizes that are given at execution");

        let implementation = format!("oxidnn:{}:{}", program.implementation, workers()?.isa());
        let implementation = CString::new(implementation).unwrap_or_default();
        let primitive = Primitive {
            context,
            program,
            implementation,
            attributes,
            translate,
            skipped,
            variants: Lock::new(Recent::new()),
        };
        log::created(&primitive, started);
        Ok(Arc::new(primitive))
    }
}

/// The body of every function that creates a primitive descriptor.
pub(crate) fn create(
    (out, engine, attributes): Creation<'_>,
    kind: i32,
    pass: Pass<'_>,
    translate: impl Fn(&mut Builder<'_>, &mut Context) -> Result<()> + Send + Sync + 'static,
) -> Status {
    use prop_kind::*;
    guard(|| {
        need(engine)?;
        let operation = text(primitive_kind::name(kind));
        let (prop_kind, hint, valid): (_, _, &[i32]) = match pass {
            Pass::Only => (undef, None, &[undef]),
            Pass::Forward(given) => (given, None, &[forward_training, forward_inference]),
            Pass::Backward(given, hint) => {
                (given, hint, &[backward, backward_data, backward_weights])
            }
        };
        ensure!(valid.contains(&prop_kind), operation, "{prop_kind} is the wrong kind of pass");
        let fits = |hint: &Handle| hint.context.kind == kind && hint.context.is_forward();
        ensure!(hint.is_none_or(fits), operation, "the hint is not its forward pass");

        let context = Context { kind, prop_kind, hint: hint.cloned(), facts: Vec::new() };
        let attributes = attributes.cloned().unwrap_or_default();
        out.set(Box::new(Primitive::plan(context, attributes, Arc::new(translate), 0)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_next_impl(handle: Option<&mut Handle>) -> Status {
    let outcome = guard(|| {
        let handle = need(handle)?;
        let context = Context { facts: Vec::new(), ..handle.context.clone() };
        let (attributes, translate) = (handle.attributes.clone(), handle.translate.clone());
        *handle = Primitive::plan(context, attributes, translate, handle.skipped + 1)?;
        Ok(())
    });
    if outcome == status::unimplemented { status::last_impl_reached } else { outcome }
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_clone(out: Out<Box<Handle>>, handle: Option<&Handle>) -> Status {
    guard(|| out.set(Box::new(need(handle)?.clone())))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_get_attr<'a>(
    handle: Option<&'a Handle>,
    out: Out<&'a Attributes>,
) -> Status {
    guard(|| out.set(&need(handle)?.attributes))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_desc_destroy(handle: Option<Box<Handle>>) -> Status {
    destroy(handle)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_create(out: Out<Box<Handle>>, handle: Option<&Handle>) -> Status {
    dnnl_primitive_desc_clone(out, handle)
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_get_primitive_desc<'a>(
    handle: Option<&'a Handle>,
    out: Out<&'a Handle>,
) -> Status {
    guard(|| out.set(need(handle)?))
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_primitive_destroy(handle: Option<Box<Handle>>) -> Status {
    destroy(handle)
}
