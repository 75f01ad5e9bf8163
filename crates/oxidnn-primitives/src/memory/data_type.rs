//! Element types.

use half::{bf16, f16};
use std::fmt;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that memory can hold.
pub trait Element:
    bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync + sealed::Sealed
{
    /// The type as a value.
    const TYPE: DataType;
}

macro_rules! data_types {
    ($($(#[$doc:meta])* $variant:ident($type:ident),)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $($(#[$doc])* $variant,)*
        }

        impl DataType {
            /// Every type.
            pub const ALL: &[DataType] = &[$(DataType::$variant),*];

            /// The bytes of one element.
            pub const fn size(self) -> usize {
                match self {
                    $(DataType::$variant => size_of::<$type>(),)*
                }
            }

            /// The name of the Rust type.
            pub const fn name(self) -> &'static str {
                match self {
                    $(DataType::$variant => stringify!($type),)*
                }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const TYPE: DataType = DataType::$variant;
            }
        )*
    };
}

data_types! {
    /// IEEE single precision.
    F32(f32),
    /// IEEE half precision.
    F16(f16),
    /// The upper 16 bits of an `f32`.
    Bf16(bf16),
    /// IEEE double precision.
    F64(f64),
    /// Signed, 64 bits.
    I64(i64),
    /// Signed, 32 bits.
    I32(i32),
    /// Signed, 8 bits.
    I8(i8),
    /// Unsigned, 8 bits.
    U8(u8),
    /// One byte that holds 0 or 1.
    Bool(bool),
    /// Signed, 16 bits.
    I16(i16),
    /// Unsigned, 16 bits.
    U16(u16),
    /// Unsigned, 32 bits.
    U32(u32),
    /// Unsigned, 64 bits.
    U64(u64),
}

impl DataType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, DataType::F32 | DataType::F16 | DataType::Bf16 | DataType::F64)
    }

    /// Whether arithmetic in `f32` serves this type: it is `f32`, or a float that widens to it.
    pub const fn computes_in_f32(self) -> bool {
        matches!(self, DataType::F32 | DataType::F16 | DataType::Bf16)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
