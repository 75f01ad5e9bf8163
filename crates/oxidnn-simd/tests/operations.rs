//! Checks each vector operation against scalar code, on every instruction set of this machine.

use oxidnn_simd::{F32, Isa, MAX_LANES, Simd, dispatch};

macro_rules! on_every_set {
    ($(fn $name:ident<$set:ident>($simd:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            fn check<$set: Simd>($simd: $set) $body
            for isa in Isa::available() {
                println!("{isa}");
                dispatch!(isa, |simd| check(simd));
            }
        }
    )*};
}

fn counting(from: usize, count: usize) -> Vec<f32> {
    (from..from + count).map(|value| value as f32).collect()
}

fn lanes<S: Simd>(vectors: &[F32<S>]) -> Vec<f32> {
    vectors.iter().flat_map(|vector| vector.to_array().into_iter().take(S::LANES)).collect()
}

on_every_set! {
    fn arithmetic_matches_scalars<S>(simd) {
        let values = [-2.5, -0.5, 0.0, 1.5, 3.0, 1e20, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        let (one, zero) = (simd.splat(1.0), simd.splat(0.0));
        for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            let (x, y) = (simd.splat(a), simd.splat(b));
            let unless_nan = |value| if a.is_nan() || b.is_nan() { f32::NAN } else { value };
            let cases = [
                (x + y, a + b),
                (x - y, a - b),
                (x * y, a * b),
                (x / y, a / b),
                (x.mul_add(y, one), a * b + 1.0),
                (-x, -a),
                (x.abs(), a.abs()),
                (x.sqrt(), a.sqrt()),
                (x.round(), a.round_ties_even()),
                (x.max(y), unless_nan(a.max(b))),
                (x.min(y), unless_nan(a.min(b))),
                (x.at_least(zero).at_most(one), a.clamp(0.0, 1.0)),
                (one.at_least_abs(x.is_nan().select(zero, x)), a.abs().max(1.0)),
                (x.lt(y).select(one, zero), f32::from(a < b)),
                ((x.ge(y) & !x.eq(y)).select(one, zero), f32::from(a > b)),
                ((x.is_nan() | y.is_nan()).select(one, zero), f32::from(a.is_nan() || b.is_nan())),
            ];
            for (case, (got, want)) in cases.into_iter().enumerate() {
                let same = |lane: &f32| *lane == want || (lane.is_nan() && want.is_nan());
                assert!(lanes(&[got]).iter().all(same), "case {case} of {a} and {b}: {got:?}");
            }
        }
    }

    fn first_lanes_are_those_of_a_partial_load<S>(simd) {
        for count in 0..S::LANES + 2 {
            let marked = simd.first_lanes(count).select(simd.splat(1.0), simd.splat(0.0));
            assert_eq!(lanes(&[marked]), lanes(&[simd.load_partial(&vec![1.0; count])]));
        }
    }

    fn partial_access_stays_within_the_slice<S>(simd) {
        for count in 0..=S::LANES {
            let mut want = counting(1, count);
            let loaded = simd.load_partial(&want);
            want.resize(S::LANES, 0.0);
            assert_eq!(lanes(&[loaded]), want);

            let mut stored = vec![0.0; S::LANES];
            simd.load(&counting(1, S::LANES)).store_partial(&mut stored[..count]);
            assert_eq!(stored, want);
        }
    }

    fn shuffles_move_lanes<S>(simd) {
        let n = S::LANES;
        let (a, b) = (simd.load(&counting(0, n)), simd.load(&counting(n, n)));
        let mixed = a.interleave(b);
        assert_eq!(lanes(&mixed), (0..2 * n).map(|i| (i / 2 + i % 2 * n) as f32).collect::<Vec<_>>());
        assert_eq!(lanes(&mixed[0].deinterleave(mixed[1])), counting(0, 2 * n));
        let order = Vec::from_iter((0..n).map(|i| f32::from_bits(3 * i as u32 + 1)));
        assert_eq!(lanes(&[a.pick(simd.load(&order))]), (0..n).map(|i| ((3 * i + 1) % n) as f32).collect::<Vec<_>>());
        // SAFETY: two values follow the first.
        let pairs = unsafe { simd.read_pair(counting(4, 3)[1..].as_ptr()) };
        assert_eq!(lanes(&[pairs]), [5.0, 6.0].repeat(n / 2));

        let mut rows: [_; MAX_LANES] = std::array::from_fn(|row| simd.load(&counting(row * n, n)));
        simd.transpose(&mut rows);
        assert_eq!(lanes(&rows[..n]), (0..n * n).map(|i| (i / n + i % n * n) as f32).collect::<Vec<_>>());
    }

    fn every_16_bit_float_is_widened_exactly<S>(simd) {
        for bits in Vec::from_iter(0..=u16::MAX).chunks(S::LANES) {
            // SAFETY: each chunk is a whole vector.
            let [half, brain] = unsafe { [F32::read_f16(simd, bits.as_ptr()), F32::read_bf16(simd, bits.as_ptr())] };
            for ((&bits, half), brain) in bits.iter().zip(lanes(&[half])).zip(lanes(&[brain])) {
                assert_eq!(brain.to_bits(), u32::from(bits) << 16);
                let (exponent, fraction) = (i32::from(bits >> 10 & 31), f32::from(bits & 1023));
                let size = match exponent {
                    0 => fraction / 16_777_216.0,
                    31 => if fraction == 0.0 { f32::INFINITY } else { f32::NAN },
                    _ => (1024.0 + fraction) * (1u32 << exponent) as f32 / 33_554_432.0,
                };
                let want = if bits < 0x8000 { size } else { -size };
                assert!(half == want || (half.is_nan() && want.is_nan()), "{bits:#x} gave {half}");
            }
        }
    }

    fn bytes_are_packed_in_order_and_saturated<S>(simd) {
        let values = Vec::from_iter((0..4 * S::LANES).map(|at| (at * 37 % 64) as f32 * 5.5 - 40.0));
        let vectors = [0, 1, 2, 3].map(|at| simd.load(&values[at * S::LANES..]));
        let want = Vec::from_iter(values.iter().map(|x| (x.round_ties_even() + 21.0) as u8));
        for count in 0..=want.len() {
            let mut bytes = vec![7; want.len()];
            F32::store_four_as_bytes(vectors, 21, &mut bytes[..count]);
            assert_eq!(bytes, [&want[..count], &vec![7; want.len() - count]].concat());
        }
    }

    fn the_greatest_pair_of_bytes_is_found_anywhere<S>(simd) {
        for at in 0..2 * 75 {
            let mut words = [f32::from_ne_bytes([200, 7, 1, 200]); 75];
            words[at / 2] = f32::from_bits(0xF0F1 << (at % 2 * 16));
            assert_eq!(oxidnn_simd::most_of_pairs(simd, &words), 0xF0 + 0xF1);
        }
    }

    fn every_light_pair_of_bytes_gives_an_exact_product<S>(simd) {
        let word = |bytes: [u8; 4]| simd.splat(f32::from_ne_bytes(bytes));
        for (a, b) in (-128..=127i32).flat_map(|a| (-128..=127).map(move |b| (a, b))) {
            let signed = word([a as u8, b as u8, 0, 0]);
            assert!(signed.are_light_bytes() || (a + b).abs() > 128, "{a} and {b}");
            for [x, y] in [[255, 255], [255, 0], [0, 255]].into_iter().filter(|_| signed.are_light_bytes()) {
                let sums = simd.splat(0.0).add_light_bytes(word([x, y, 9, 9]), signed);
                assert_eq!(sums.to_array()[0].to_bits() as i32, a * i32::from(x) + b * i32::from(y));
            }
        }
    }

    fn a_table_is_read_at_every_entry<S>(simd) {
        let table: [u8; 256] = std::array::from_fn(|at| (at * 91 + 5) as u8);
        let src = Vec::from_iter((0..301).map(|at| (at * 37) as u8));
        let mut dst = vec![0; src.len()];
        oxidnn_simd::look_up(simd, &table, &src, &mut dst);
        assert_eq!(dst, Vec::from_iter(src.iter().map(|&at| table[usize::from(at)])));
    }

    fn reductions_see_every_lane<S>(simd) {
        let vector = simd.load(&counting(1, S::LANES));
        assert_eq!(vector.sum(), (S::LANES * (S::LANES + 1) / 2) as f32);
        assert_eq!(vector.reduce(F32::max), S::LANES as f32);
        assert!((1..=S::LANES).all(|value| vector.eq(simd.splat(value as f32)).any()));
        assert!(!vector.is_nan().any());
    }
}

#[test]
fn a_cap_selects_by_name() {
    for isa in Isa::available() {
        assert_eq!(Isa::at_most(&isa.full_name().to_uppercase()), Ok(isa));
        assert_eq!(Isa::at_most(isa.name()), Ok(isa.without_dot()));
    }
    assert!(Isa::at_most("sse9").unwrap_err().to_string().contains("sse9"));
}
