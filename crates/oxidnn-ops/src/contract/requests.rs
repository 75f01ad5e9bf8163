//! Null, write, in-place and add, for each output of one call.

use super::{Case, FORMS, Form, values, weights_for};
use crate::kernel::Request;
use crate::{DataType, Output, Tensor, compute};
use std::iter;

/// `expected` are the outputs, perhaps in a wider type.
pub(super) fn check(case: &Case, expected: &[Tensor]) {
    let before: Vec<_> = case.inputs.iter().map(values).collect();
    let written = case.run();
    assert_eq!(written.len(), expected.len(), "{case:?}");
    for (index, (written, expected)) in written.iter().zip(expected).enumerate() {
        let output = OneOutput { case, index, all: &case.run() };
        output.compare("write", written, &values(expected));
        output.null();
        for form in FORMS {
            output.write(form);
            output.add(form);
        }
        let inputs = case.inputs.iter().enumerate();
        for (input, _) in inputs.filter(|(_, input)| input.desc().any() == written.desc().any()) {
            output.in_place(input);
        }
    }
    assert!(case.inputs.iter().map(values).eq(before), "{case:?} changed its inputs");
}

struct OneOutput<'a> {
    case: &'a Case,
    index: usize,
    /// Every output, as it is written.
    all: &'a [Tensor],
}

impl OneOutput<'_> {
    fn compare(&self, request: &str, got: &Tensor, want: &[f64]) {
        let is_narrow = |tensor: &Tensor| tensor.data_type() == DataType::Bf16;
        let tolerance = if self.case.inputs.iter().any(is_narrow) { 4e-2 } else { 1e-5 };
        let agrees = |(got, want): (&f64, &f64)| {
            got == want || (got - want).abs() <= tolerance * (1.0 + want.abs())
        };
        let got = values(got);
        assert!(
            got.len() == want.len() && got.iter().zip(want).all(agrees),
            "{request} for output {} of {:?}\n got {got:?}\nwant {want:?}",
            self.index,
            self.case
        );
    }

    /// Runs the call with this request for the output, and checks that the others are as ever.
    fn compute(&self, name: &str, inputs: &[Tensor], request: Output<'_>) {
        let mut requests: Vec<_> =
            (0..self.index).map(|_| Output::Write).chain([request]).collect();
        let others = compute(&*self.case.op, &Vec::from_iter(inputs), &mut requests)
            .unwrap_or_else(|error| panic!("{name} for {:?}: {error}", self.case));
        let mut expected = self.all.to_vec();
        expected.remove(self.index);
        assert_eq!(others.len(), expected.len(), "{name} for {:?}", self.case);
        for (got, want) in others.iter().zip(&expected) {
            self.compare(&format!("another output beside {name}"), got, &values(want));
        }
    }

    fn null(&self) {
        self.compute("null", &self.case.inputs, Output::Null);
    }

    /// Writes only this output, over memory that is NaN to every float type.
    fn write(&self, form: Form) {
        let mut target = form.of(&self.all[self.index]);
        let ones = vec![0xff; target.desc().size_in_bytes()];
        match target.device().is_host() {
            true => target.buffer_mut().unwrap().into_bytes().copy_from_slice(&ones),
            false => target.device_buffer_mut(0).unwrap().write(&ones).unwrap(),
        }
        let mut requests = vec![Request::Null; self.all.len()];
        requests[self.index] = Request::Write;
        let layouts = iter::repeat_n(None, self.index).chain([Some(target.desc().clone())]);
        let (device, op) = (target.device().clone(), &*self.case.op);
        let prepared = device.prepare(op, &self.case.descs(), &requests, &Vec::from_iter(layouts));
        let prepared = prepared.unwrap_or_else(|error| panic!("{:?}: {error}", self.case));

        let inputs = self.case.inputs.iter().zip(prepared.inputs());
        let inputs =
            Vec::from_iter(inputs.map(|(own, desc)| own.converted(&device, desc).unwrap()));
        let mut targets = Vec::from_iter(
            self.all.iter().map(|own| Tensor::zeros(&[0], own.data_type()).unwrap()),
        );
        targets[self.index] = target;
        if device.is_host() {
            let inputs = Vec::from_iter(inputs.iter().map(|input| input.buffer_from(0).unwrap()));
            let mut buffers =
                Vec::from_iter(targets.iter_mut().map(|own| own.buffer_mut().unwrap()));
            prepared.run(&device, &inputs, &mut buffers).unwrap();
        } else {
            let inputs = Vec::from_iter(inputs.iter().map(|input| input.device_buffer(0).unwrap()));
            let buffers = Vec::from_iter(targets.iter().map(|own| own.device_buffer(0).unwrap()));
            prepared.run_on_accelerator(&device, &inputs, &buffers).unwrap();
        }
        let name = format!("write to {form:?}");
        self.compare(&name, &targets[self.index], &values(&self.all[self.index]));
    }

    fn add(&self, form: Form) {
        let result = &self.all[self.index];
        let mut total = form.of(&weights_for(result));
        let (layout, name) = (total.desc().clone(), format!("add to {form:?}"));
        let sums = values(&total).into_iter().zip(values(result)).map(|(old, new)| old + new);
        let sums = Tensor::from_slice(result.dims(), &Vec::from_iter(sums)).unwrap();
        // Integers wrap around.
        let sums =
            if result.data_type().is_float() { sums } else { sums.cast(DataType::I64).unwrap() };
        self.compute(&name, &self.case.inputs, Output::Add(&mut total));
        self.compare(&name, &total, &values(&sums.cast(result.data_type()).unwrap()));
        assert_eq!(*total.desc(), layout, "{name} for {:?}", self.case);
    }

    /// Replaces an input: one that shares its storage, and copies that do not.
    fn in_place(&self, input: usize) {
        let mut others = self.case.inputs.clone();
        let shared = others.remove(input);
        for mut tensor in FORMS.map(|form| form.of(&shared)).into_iter().chain([shared]) {
            let name = format!("in place of input {input}, {tensor:?},");
            self.compute(&name, &others, Output::InPlace(input, &mut tensor));
            self.compare(&name, &tensor, &values(&self.all[self.index]));
        }
    }
}
