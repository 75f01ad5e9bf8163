//! Which kernel runs an operator.

use super::Query;
use crate::kernel::{Call, Prepared};
use crate::{DataType, Error, Layout, MemoryDesc, Operator, Result};
use std::any::{Any, TypeId, type_name};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// A family of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Tuned kernels for the CPU.
    Cpu,
    /// Simple kernels for the CPU, which are tried when no other takes a call.
    Plain,
    /// Kernels for a device's [`Accelerator`](crate::kernel::Accelerator). Only such a device offers them
    /// calls, and it leaves what they decline to the others.
    Accelerator,
}

/// Which calls a kernel is offered, going by the first input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    backend: Backend,
    layout: Option<Layout>,
    data_type: Option<DataType>,
}

impl Key {
    /// Every call on a back end.
    pub fn new(backend: Backend) -> Self {
        Key { backend, layout: None, data_type: None }
    }

    /// Only inputs that lie in this layout.
    pub fn layout(self, layout: Layout) -> Self {
        Key { layout: Some(layout), ..self }
    }

    /// Only inputs of this type. A plain `f32` kernel is offered `f16` and `bf16` too, which
    /// [`Call::plain`] widens.
    pub fn data_type(self, data_type: DataType) -> Self {
        Key { data_type: Some(data_type), ..self }
    }

    fn admits(&self, input: &MemoryDesc) -> bool {
        let given = input.data_type();
        let widens =
            |own| self.backend == Backend::Plain && own == DataType::F32 && given.computes_in_f32();
        self.data_type.is_none_or(|own| own == given || widens(own))
            && self.layout.is_none_or(|layout| {
                MemoryDesc::new(input.dims(), given, layout).is_ok_and(|desc| desc == *input)
            })
    }
}

/// A kernel's first step.
type Preparer = Arc<dyn Fn(&Query<'_>) -> Result<Prepared> + Send + Sync>;

/// The kernels of each operator. Extend a copy, and make a device with it.
///
/// A call is offered to the tuned back end and then to the plain one; within each, to kernels for
/// its layout and then to those for any; and among equals, to the latest first. A kernel declines by
/// returning [`Error::Unsupported`].
#[derive(Clone, Default)]
pub struct Registry {
    operators: BTreeMap<TypeId, Entry>,
}

#[derive(Clone)]
struct Entry {
    type_name: &'static str,
    /// In the order in which they are tried.
    kernels: Vec<(Key, Preparer)>,
}

impl Registry {
    /// Adds a kernel for the operator `Op`.
    pub fn register<Op: Operator>(
        &mut self,
        key: Key,
        kernel: impl Fn(&Op, &Call<'_>) -> Result<Prepared> + Send + Sync + 'static,
    ) {
        self.register_unchecked(key, move |op: &Op, query| query.offer(&|call| kernel(op, call)));
    }

    /// Adds a kernel that sees calls before they are checked, and checks them with a method of [`Query`].
    pub(crate) fn register_unchecked<Op: Operator>(
        &mut self,
        key: Key,
        kernel: impl Fn(&Op, &Query<'_>) -> Result<Prepared> + Send + Sync + 'static,
    ) {
        let kernel: Preparer = Arc::new(move |query| {
            kernel(query.op.downcast_ref().expect("kernels are filed by type"), query)
        });
        self.insert(TypeId::of::<Op>(), type_name::<Op>(), key, kernel);
    }

    /// Not generic, or the sort would be compiled once for each kernel.
    fn insert(&mut self, operator: TypeId, type_name: &'static str, key: Key, kernel: Preparer) {
        let empty = Entry { type_name, kernels: Vec::new() };
        let kernels = &mut self.operators.entry(operator).or_insert(empty).kernels;
        kernels.insert(0, (key, kernel));
        kernels.sort_by_key(|(key, _)| (key.backend == Backend::Plain, key.layout.is_none()));
    }

    /// The type of each operator that has a kernel, and its name.
    pub(crate) fn operators(&self) -> impl Iterator<Item = (TypeId, &'static str)> {
        self.operators.iter().map(|(&id, entry)| (id, entry.type_name))
    }

    pub(crate) fn prepare(&self, query: &Query<'_>) -> Result<Prepared> {
        let Query { op, inputs, .. } = *query;
        let entry = self.operators.get(&(op as &dyn Any).type_id());
        let is_for_device =
            |key: &Key| (key.backend != Backend::Accelerator) == query.device.is_host();
        let kernels =
            entry.into_iter().flat_map(|entry| &entry.kernels).filter(|own| is_for_device(&own.0));
        let mut refusal = None;
        for (_, kernel) in
            kernels.filter(|(key, _)| inputs.first().is_none_or(|input| key.admits(input)))
        {
            match kernel(query) {
                Err(error @ Error::Unsupported { .. }) => refusal = Some(error),
                answer => return answer,
            }
        }
        // A fault in the call itself is the more useful error.
        let missing = |_: &Call<'_>| {
            Err(Error::unsupported(
                op.name(),
                match query.device.is_host() {
                    true => format!("no CPU kernel is registered for {inputs:?}"),
                    false => "it has no kernel there".to_owned(),
                },
            ))
        };
        refusal.map_or_else(|| query.offer(&missing), Err)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries(self.operators().map(|(_, name)| name).collect::<BTreeSet<_>>())
            .finish()
    }
}
