//! The golden cases on the CPU. The README describes them.

mod runner;

use oxidnn_ops::Device;
use std::path::Path;

#[test]
fn golden() -> runner::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/cases");
    runner::check_all(&folder, &Device::cpu()?)
}

#[test]
fn an_unknown_operator_or_attribute_fails() {
    runner::check_that_unknown_names_fail(&Device::cpu().unwrap());
}
