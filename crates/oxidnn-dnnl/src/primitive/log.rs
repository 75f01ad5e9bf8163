//! The lines of the verbose log that time a primitive.

use super::Primitive;
use crate::constants::{alg_kind, arg, primitive_kind, prop_kind, query, text};
use crate::ffi::{Answer, Out, Status, guard};
use crate::verbose::{CREATIONS, EXECUTIONS, print, set_level, shows};
use oxidnn_primitives::{Result, ensure};
use std::time::Instant;

fn print_timed(event: &str, primitive: &Primitive, started: Instant) {
    let ms = started.elapsed().as_secs_f64() * 1e3;
    let (mut layouts, mut shapes) = (Vec::new(), Vec::new());
    for argument in &primitive.program.arguments {
        let role = arg::name(argument.number).map(|name| name.to_string_lossy().into_owned());
        layouts.push(format!("{}:{}", role.unwrap_or(argument.number.to_string()), argument.desc));
        shapes.push(Vec::from_iter(argument.desc.dims().iter().map(i64::to_string)).join("x"));
    }
    let auxiliary = match primitive.answer(query::alg_kind, 0) {
        Ok(Answer::Int(algorithm)) => format!("alg:{}", text(alg_kind::name(algorithm))),
        _ => String::new(),
    };
    print(format_args!(
        "primitive,{event},cpu,{},{},{},{},,{auxiliary},{},{ms:.6}",
        text(primitive_kind::name(primitive.context.kind)),
        primitive.implementation.to_string_lossy(),
        text(prop_kind::name(primitive.context.prop_kind)),
        layouts.join(" "),
        shapes.join(":"),
    ));
}

pub(super) fn created(primitive: &Primitive, started: Instant) {
    if shows(CREATIONS) {
        print_timed("create:cache_miss", primitive, started);
    }
}

pub(super) fn execution(primitive: &Primitive, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let started = shows(EXECUTIONS).then(Instant::now);
    run()?;
    if let Some(started) = started {
        print_timed("exec", primitive, started);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_set_verbose(level: i32) -> Status {
    guard(|| {
        ensure!((0..=2).contains(&level), "verbose", "the level {level} is not from 0 to 2");
        set_level(level);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn dnnl_verbose_profiling_enabled(out: Out<i32>) -> Status {
    guard(|| out.set(shows(EXECUTIONS | CREATIONS).into()))
}
