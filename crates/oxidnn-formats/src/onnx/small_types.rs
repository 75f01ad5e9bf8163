//! The element types of quantised tensors that oxidnn holds in a wider one.

use oxidnn_ops::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SmallType {
    /// Held one in each byte.
    Integer { bits: u8, is_signed: bool },
    /// Held in `f32`.
    Float(SmallFloat),
}

/// A sign, an exponent with the usual bias, and a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SmallFloat {
    exponent_bits: u8,
    pub(super) fraction_bits: u8,
    /// Without a sign. Greater codes are NaN, but for an infinity if the next has no fraction.
    greatest_code: u8,
}

impl SmallType {
    /// By its number in `TensorProto.DataType`.
    pub(super) fn of(number: i64) -> Option<SmallType> {
        let float = |exponent_bits, fraction_bits, greatest_code| {
            Some(SmallType::Float(SmallFloat { exponent_bits, fraction_bits, greatest_code }))
        };
        match number {
            17 => float(4, 3, 0x7E),
            19 => float(5, 2, 0x7B),
            23 => float(2, 1, 0x7),
            21 | 22 => Some(SmallType::Integer { bits: 4, is_signed: number == 22 }),
            25 | 26 => Some(SmallType::Integer { bits: 2, is_signed: number == 26 }),
            _ => None,
        }
    }

    pub(super) fn bits(self) -> u8 {
        match self {
            SmallType::Integer { bits, .. } => bits,
            SmallType::Float(own) => 1 + own.exponent_bits + own.fraction_bits,
        }
    }

    pub(super) fn held_type(self) -> DataType {
        match self {
            SmallType::Integer { is_signed: true, .. } => DataType::I8,
            SmallType::Integer { .. } => DataType::U8,
            SmallType::Float(_) => DataType::F32,
        }
    }

    /// Writes the value of a code, in the held type.
    pub(super) fn decode(self, code: u8, element: &mut [u8]) {
        let sign = 1 << (self.bits() - 1);
        match self {
            SmallType::Integer { is_signed: true, .. } => {
                element[0] = (code ^ sign).wrapping_sub(sign)
            }
            SmallType::Integer { .. } => element[0] = code,
            SmallType::Float(own) => {
                let size = own.size(code & !sign);
                element.copy_from_slice(&if code & sign == 0 { size } else { -size }.to_ne_bytes());
            }
        }
    }
}

impl SmallFloat {
    /// That of the least normal value.
    pub(super) fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub(super) fn greatest(self) -> f32 {
        self.size(self.greatest_code)
    }

    fn size(self, code: u8) -> f32 {
        let one = 1 << self.fraction_bits;
        let (exponent, fraction) = (i32::from(code / one), code % one);
        if code > self.greatest_code {
            return if fraction == 0 { f32::INFINITY } else { f32::NAN };
        }
        let steps = fraction + if exponent > 0 { one } else { 0 };
        let power = self.least_exponent() + (exponent - 1).max(0) - i32::from(self.fraction_bits);
        f32::from(steps) * power_of_two(power)
    }
}

pub(super) fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((127 + exponent) as u32) << 23)
}
