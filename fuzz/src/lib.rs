//! What the fuzz targets share.

use oxidnn::{Model, RunOptions, Tensor, Value};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

/// Tensors are zeroed bytes. Refusing large ones keeps runs short, and must give an error.
const MAX_ZEROED_BYTES: usize = 256 << 10;
/// The tables within the stated limits fit in this. Where a refusal is not handled, the run aborts.
const MAX_BYTES: usize = 256 << 20;

/// A valid Loop may never end, so a run is cancelled after this many steps.
const MAX_STEPS: usize = 300;

/// A machine with little memory.
struct Small;

// SAFETY: each call is refused with a null pointer, or passed on to the system's allocator.
unsafe impl GlobalAlloc for Small {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        if layout.size() > MAX_BYTES { ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() > if layout.align() == 1 { MAX_ZEROED_BYTES } else { MAX_BYTES } {
            return ptr::null_mut();
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Small = Small;

/// Runs a model, if it loaded, on ones of the shapes that it declares or else on a small image.
pub fn run(model: oxidnn::Result<Model>) {
    let Ok(model) = model else { return };
    let inputs = model.inputs().iter().map(|port| {
        let declared = port.dims().map(|dims| dims.iter().map(|size| size.unwrap_or(2)).collect());
        let dims: Vec<usize> = declared.unwrap_or(vec![1, 2, 4, 4]);
        let ones =
            Tensor::full(&dims, 1f32)?.cast(port.data_type().unwrap_or(oxidnn::DataType::F32))?;
        Ok((port.name(), if port.is_sequence() { Value::from(vec![ones; 2]) } else { ones.into() }))
    });
    let Ok(inputs) = inputs.collect::<oxidnn::Result<Vec<_>>>() else { return };
    let steps = Cell::new(0);
    let is_long = || steps.replace(steps.get() + 1) == MAX_STEPS;
    if let Ok(outputs) = model.run_with(&inputs, RunOptions::new().cancel_if(&is_long)) {
        assert_eq!(outputs.len(), model.outputs().len());
    }
}
