use super::ConvChain;
use crate::testing::{self, Check, any_layout, plain};
use crate::{Conv, Cpu, DataType, Eltwise, MemoryDesc, Plan, PostOp, Precision, Primitive};
use proptest::{collection::vec, prelude::*, sample::select};

#[derive(Clone, Debug)]
struct Layer {
    /// `None` makes it depthwise.
    channels: Option<usize>,
    kernel: usize,
    stride: usize,
    dilation: usize,
    padding: [usize; 2],
    finish: usize,
}

impl Layer {
    fn on(&self, src: &MemoryDesc) -> Conv {
        let (from, axes) = (src.dims()[1], src.rank() - 2);
        let filters = self.channels.map_or(vec![from, 1, 1], |to| vec![to, from]);
        let each = |value| vec![value; axes];
        let [begin, end] = self.padding.map(|own| each(own % self.kernel));
        let conv = Conv::new(src, &plain(&[filters, each(self.kernel)].concat()).any())
            .stride(each(self.stride))
            .dilation(each(self.dilation))
            .unequal_padding(begin, end);
        match (self.finish, conv.infer()) {
            (0, _) => conv.bias().then(Eltwise::Silu),
            (1, _) => conv.then(PostOp::scale_channels()).then(Eltwise::Relu),
            (2, Ok(dst)) => conv.bias().then(PostOp::sum(&dst[0])),
            (3, _) => conv.precision(Precision::Bf16),
            _ => conv,
        }
    }
}

fn layer(channels: &'static [Option<usize>], kernels: &'static [usize]) -> BoxedStrategy<Layer> {
    let window = (select(kernels), select(&[1, 1, 2]), select(&[1, 1, 1, 2]), [0..4usize, 0..4]);
    (select(channels), window, 0..5usize)
        .prop_map(|(channels, (kernel, stride, dilation, padding), finish)| Layer {
            channels,
            kernel,
            stride,
            dilation,
            padding,
            finish,
        })
        .boxed()
}

fn chain_of(src: &MemoryDesc, all: &[Layer], band_lines: Option<usize>) -> Option<ConvChain> {
    let (mut src, mut layers) = (src.clone(), Vec::new());
    for layer in all {
        layers.push(layer.on(&src));
        src = layers.last()?.infer().ok()?.remove(0);
    }
    Some(ConvChain { layers, band_lines })
}

/// Gives whether bands take the chain.
fn has_the_bits_of_its_layers(chain: &ConvChain, cpu: &Cpu) -> bool {
    let Ok(plan) = Plan::new(chain, cpu, &[]) else { return false };
    let values =
        |input: usize| testing::random(input, plan.input_descs()[input].element_count(), false);
    let (mut want, mut next) = (values(0), 1);
    for layer in &chain.layers {
        let (alone, mut check) = (layer.plan_forward(cpu).unwrap(), Check::exact().input(0, &want));
        for input in 1..alone.input_descs().len() {
            (check, next) = (check.input(input, &values(next)), next + 1);
        }
        want = check.results(&alone, cpu, &[]).remove(0);
    }
    let got = Check::within(0.0).results(&plan, cpu, &[]);
    testing::assert_close(&got[0], &want, 0.0, (cpu, chain));
    true
}

#[test]
fn bands_give_the_bits_of_the_layers() {
    let dims = (1..3usize, select(&[3, 8, 17]), 5..24usize, vec(4..12usize, 1..3));
    let src = dims.prop_flat_map(|(batch, channels, lines, others)| {
        any_layout(&[&[batch, channels, lines], &others[..]].concat(), DataType::F32)
    });
    let layers = [
        layer(&[Some(8), Some(24), Some(32)], &[1, 1, 2, 3]),
        layer(&[None], &[3, 3, 5]),
        layer(&[Some(5), Some(16)], &[1, 1, 2]),
    ];
    let chains = (src, layers, 2..=3usize, 1..7usize)
        .prop_filter_map("the windows fit", |(src, layers, count, lines)| {
            chain_of(&src, &layers[..count], Some(lines))
        });
    let taken = std::cell::Cell::new(0);
    testing::for_all(100, chains, |chain| {
        for cpu in testing::cpus() {
            for cpu in [cpu, &cpu.with_threads(1).unwrap().with_precision(Precision::Bf16)] {
                taken.update(|count| count + usize::from(has_the_bits_of_its_layers(&chain, cpu)));
            }
        }
    });
    assert!(taken.get() > 120 * testing::cpus().len(), "only {taken:?} were taken");
}

#[test]
fn only_a_light_block_that_expands_is_worth_bands() {
    let takes = |channels: [usize; 2], threads| {
        let pointwise = |to| Layer {
            channels: Some(to),
            kernel: 1,
            stride: 1,
            dilation: 1,
            padding: [1; 2],
            finish: 0,
        };
        let depthwise = Layer { channels: None, kernel: 3, ..pointwise(0) };
        let layers = [pointwise(channels[1]), depthwise, pointwise(channels[0])];
        let chain = chain_of(&plain(&[1, channels[0], 56, 20]).any(), &layers, None).unwrap();
        has_the_bits_of_its_layers(&chain, &testing::cpus()[0].with_threads(threads).unwrap())
    };
    assert!(takes([16, 96], 1) && takes([16, 96], 3));
    assert!(!takes([16, 96], 16) && !takes([16, 32], 1) && !takes([128, 512], 1));
}

/// Whether a chain of these layers is taken on every instruction set.
fn is_taken(layers: &[Conv]) -> bool {
    let chain = ConvChain { layers: layers.to_vec(), band_lines: Some(2) };
    testing::cpus().iter().all(|cpu| has_the_bits_of_its_layers(&chain, cpu))
}

fn conv(src: [usize; 4], weights: &[usize]) -> Conv {
    Conv::new(&plain(&src).any(), &plain(weights).any())
}

#[test]
fn a_band_that_is_lower_than_the_window_rounds_as_its_image() {
    for width in [30, 44, 61] {
        let grouped = conv([1, 32, 9, width], &[8, 4, 4, 5, 5]).padding([2, 2]);
        assert!(is_taken(&[conv([1, 8, 9, width], &[32, 8, 1, 1]), grouped]));
    }
}

#[test]
fn each_layer_keeps_its_own_precision() {
    assert!(is_taken(&[
        conv([1, 16, 8, 9], &[96, 16, 1, 1]).precision(Precision::Bf16),
        conv([1, 96, 8, 9], &[96, 1, 1, 3, 3]).padding([1, 1]),
        conv([1, 96, 8, 9], &[24, 96, 1, 1]),
    ]));
}
