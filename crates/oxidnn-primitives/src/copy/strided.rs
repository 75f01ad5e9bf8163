//! The strided copy behind all data movement.
//!
//! Planning cuts the tensor into pieces within which both layouts are plain strides, and each piece
//! into tiles that suit the cache. Running moves the tiles, converting on the way.

use super::convert::{Conversion, add, convert};
use super::rectangle::{Rectangle, TileShape, suits_vectors};
use super::tile::{flush_tile, move_floats, move_tile, move_words, prefetch_planes};
use crate::cpu::{Disjoint, TASK_ELEMENTS, Workers};
use crate::{DataType, Isa, MemoryDesc};
use half::bf16;
use smallvec::{SmallVec, smallvec};
use std::cmp::Reverse;
use std::slice;

/// The most elements in a tile that is transposed, converted or added: it stays in the first cache.
const TILE: usize = 1024;
/// The side of a transposed tile, which uses whole cache lines on both sides.
const TILE_SIDE: usize = 32;

/// A larger copy that transposes prefetches its planes, which are too many streams for the hardware.
const STREAMED_ELEMENTS: usize = 256 * 1024;
/// The hardware does follow so many, as those of a photo.
const FEW_PLANES: usize = 4;

type FloatMove = unsafe fn(Isa, Rectangle<*const u8>, Rectangle<*mut u8>, TileShape);

/// One loop of a copy, with its steps in elements.
#[derive(Clone, Copy, Debug)]
struct CopyAxis {
    count: usize,
    src: isize,
    dst: isize,
}

const ONCE: CopyAxis = CopyAxis { count: 1, src: 1, dst: 1 };

/// A nest of loops over elements, in no particular order.
#[derive(Clone, Default)]
struct Region {
    src: isize,
    dst: isize,
    loops: SmallVec<[CopyAxis; 6]>,
    /// It lies past the end of a blocked axis of the destination, and gets zeros.
    filler: bool,
}

/// A region cut into tiles.
struct Piece {
    /// Its loops step from tile to tile. The last two go along the rows and the columns.
    tiles: Region,
    rows: CopyAxis,
    columns: CopyAxis,
    /// If each of its elements stands for some that fill a word of the destination: their distance in the source.
    word_gap: Option<isize>,
    tile_shape: TileShape,
    tile_count: usize,
    tiles_per_task: usize,
    first_task: usize,
}

/// A planned copy between two layouts of the same dimensions.
pub(crate) struct StridedCopy {
    pieces: Vec<Piece>,
    tasks: usize,
    from: DataType,
    to: DataType,
    src_size: usize,
    dst_size: usize,
    conversion: Conversion,
    add: bool,
    flushes: bool,
    is_streamed: bool,
}

/// Cuts one axis into regions. Offsets repeat with the common multiple of the two block sizes, so
/// each straight run within that period gives one region that covers all whole periods.
fn split_axis(src: &MemoryDesc, dst: &MemoryDesc, axis: usize) -> SmallVec<[Region; 1]> {
    let (size, src_block, dst_block) =
        (dst.dims()[axis], src.block_size(axis), dst.block_size(axis));
    let period = (1..)
        .map(|times| times * src_block)
        .find(|multiple| multiple % dst_block == 0)
        .unwrap_or(1);
    let whole_periods = size / period * period;
    let spans = [
        (0..period.min(whole_periods), size / period, false),
        (whole_periods..size, 1, false),
        (size..dst.padded_dim(axis), 1, true),
    ];

    let mut regions = SmallVec::new();
    for (mut span, repeats, filler) in spans {
        let offsets =
            |at| (if filler { 0 } else { src.axis_offset(axis, at) }, dst.axis_offset(axis, at));
        let step =
            |at, by| (offsets(at + by).0 - offsets(at).0, offsets(at + by).1 - offsets(at).1);

        while !span.is_empty() {
            let start = span.start;
            let along = |count, by| {
                let (src, dst) = if count > 1 { step(start, by) } else { (0, 0) };
                CopyAxis { count, src, dst }
            };
            let count =
                1 + (start..span.end - 1).take_while(|&at| step(at, 1) == step(start, 1)).count();
            let loops = smallvec![along(repeats, period), along(count, 1)];
            regions.push(Region { src: offsets(start).0, dst: offsets(start).1, loops, filler });
            span.start += count;
        }
    }
    regions
}

impl Region {
    fn nest(&self, inner: &Region) -> Region {
        let loops =
            self.loops.iter().chain(&inner.loops).copied().filter(|step| step.count > 1).collect();
        Region {
            src: self.src + inner.src,
            dst: self.dst + inner.dst,
            loops,
            filler: self.filler || inner.filler,
        }
    }

    /// Orders the loops as the destination lies, and merges those that continue each other.
    fn simplify(&mut self) {
        if self.filler {
            self.loops.iter_mut().for_each(|step| step.src = 0);
        }
        self.loops.sort_by_key(|step| Reverse(step.dst.unsigned_abs()));
        self.loops.dedup_by(|inner, outer| {
            let continues = (outer.src, outer.dst)
                == (inner.src * inner.count as isize, inner.dst * inner.count as isize);
            if continues {
                *outer = CopyAxis { count: outer.count * inner.count, ..*inner };
            }
            continues
        });
    }
}

impl Piece {
    /// A tile's columns are the destination's innermost loop. Its rows are the source's innermost
    /// loop if that is another, and else the destination's next one.
    fn new(mut region: Region, copy: &StridedCopy) -> Piece {
        region.simplify();
        let (loops, first_task) = (&mut region.loops, copy.tasks);
        let may_fill_words = copy.only_moves() && copy.to.size() < 4 && !region.filler;
        let word = loops
            .last()
            .filter(|own| may_fill_words && (own.count * copy.to.size(), own.dst) == (4, 1));
        let word_gap = word.map(|own| own.src);
        loops.truncate(loops.len() - usize::from(word_gap.is_some()));
        let columns = loops.pop().unwrap_or(ONCE);
        let needs_no_buffer = copy.only_moves()
            || (copy.float_move().is_some() && (columns.src, columns.dst) == (1, 1));
        let tile_limit = if needs_no_buffer { TASK_ELEMENTS } else { TILE };
        let nearer = (0..loops.len())
            .filter(|&at| (1..columns.src.unsigned_abs()).contains(&loops[at].src.unsigned_abs()));
        let (rows, limit, width) = match nearer
            .min_by_key(|&at| loops[at].src.unsigned_abs())
            .map(|at| loops.remove(at))
        {
            Some(rows) => (rows, TILE, TILE / rows.count.min(TILE_SIDE).next_power_of_two()),
            None => (loops.pop().unwrap_or(ONCE), tile_limit, tile_limit),
        };
        let width = width.min(columns.count);
        let tile_shape =
            TileShape { rows: (limit / width.next_power_of_two()).min(rows.count), columns: width };
        for (along, extent) in [(rows, tile_shape.rows), (columns, tile_shape.columns)] {
            loops.push(CopyAxis {
                count: along.count.div_ceil(extent),
                src: along.src * extent as isize,
                dst: along.dst * extent as isize,
            });
        }
        let tile_count = loops.iter().map(|step| step.count).product();
        let tiles_per_task = TASK_ELEMENTS.div_ceil(tile_shape.rows * tile_shape.columns);
        Piece {
            tiles: region,
            rows,
            columns,
            word_gap,
            tile_shape,
            tile_count,
            tiles_per_task,
            first_task,
        }
    }

    /// Calls `visit` with the source offset, destination offset and shape of each tile of a task.
    fn for_each_tile(&self, task: usize, mut visit: impl FnMut(isize, isize, TileShape)) {
        let loops = &self.tiles.loops[..];
        let first = (task - self.first_task) * self.tiles_per_task;
        let mut index = [0; 2 * MemoryDesc::MAX_RANK + 2];
        let (mut src, mut dst, mut rest) = (self.tiles.src, self.tiles.dst, first);
        for (at, step) in index.iter_mut().zip(loops).rev() {
            (*at, rest) = (rest % step.count, rest / step.count);
            (src, dst) = (src + *at as isize * step.src, dst + *at as isize * step.dst);
        }
        for _ in first..self.tile_count.min(first + self.tiles_per_task) {
            let TileShape { rows: height, columns: width } = self.tile_shape;
            let (row, column) = (index[loops.len() - 2] * height, index[loops.len() - 1] * width);
            visit(
                src,
                dst,
                TileShape {
                    rows: height.min(self.rows.count - row),
                    columns: width.min(self.columns.count - column),
                },
            );
            for (at, step) in index.iter_mut().zip(loops).rev() {
                (*at, src, dst) = (*at + 1, src + step.src, dst + step.dst);
                if *at < step.count {
                    break;
                }
                (*at, src, dst) =
                    (0, src - step.count as isize * step.src, dst - step.count as isize * step.dst);
            }
        }
    }
}

impl StridedCopy {
    /// Plans to write `src` into `dst`, or with `add` to add it. Filler in `dst` is set to zero.
    pub(crate) fn new(
        src: &MemoryDesc,
        dst: &MemoryDesc,
        conversion: Conversion,
        add: bool,
    ) -> Self {
        assert!(src.dims() == dst.dims() && !src.is_any() && !dst.is_any() && dst.is_writable());
        let whole =
            Region { src: src.origin() as isize, dst: dst.origin() as isize, ..Region::default() };
        let mut regions = if dst.is_empty() { vec![] } else { vec![whole] };
        for axis in 0..dst.rank() {
            if src.block_size(axis) == 1 && dst.block_size(axis) == 1 {
                let count = dst.dims()[axis];
                let (src, dst) = (src.axis_offset(axis, 1), dst.axis_offset(axis, 1));
                for region in regions.iter_mut().filter(|_| count > 1) {
                    region.loops.push(CopyAxis { count, src, dst });
                }
                continue;
            }
            let parts = split_axis(src, dst, axis);
            regions = regions
                .iter()
                .flat_map(|outer| parts.iter().map(|part| outer.nest(part)))
                .collect();
        }

        let (from, to) = (src.data_type(), dst.data_type());
        let (src_size, dst_size) = (src.size_in_bytes(), dst.size_in_bytes());
        let mut copy = StridedCopy {
            pieces: Vec::with_capacity(regions.len()),
            tasks: 0,
            from,
            to,
            src_size,
            dst_size,
            conversion,
            add,
            flushes: dst.flushes(),
            is_streamed: dst.element_count() > STREAMED_ELEMENTS,
        };
        for region in regions {
            let piece = Piece::new(region, &copy);
            copy.tasks += piece.tile_count.div_ceil(piece.tiles_per_task);
            copy.pieces.push(piece);
        }
        copy
    }

    fn only_moves(&self) -> bool {
        self.from == self.to && !self.add
    }

    /// What converts a tile in registers, if anything does.
    fn float_move(&self) -> Option<FloatMove> {
        match (self.from, self.to, self.add) {
            (DataType::Bf16, DataType::F32, false) => Some(move_floats::<bf16, f32>),
            (DataType::F32, DataType::Bf16, false) => Some(move_floats::<f32, bf16>),
            _ => None,
        }
    }

    /// Copies between aligned buffers, which may be longer than their descriptors need.
    pub(crate) fn run(&self, isa: Isa, workers: &mut Workers<'_>, src: &[u8], dst: &mut [u8]) {
        let dst = Disjoint::new(dst);
        // SAFETY: each task runs once, and `dst` is ours alone.
        workers.for_each(self.tasks, |task, _| unsafe { self.run_task(isa, task, src, &dst, 0) });
    }

    /// How many tasks the copy has, for a caller that runs those of several copies together.
    pub(crate) fn tasks(&self) -> usize {
        self.tasks
    }

    /// Runs one task, with the destination beginning `dst_start` bytes into `dst`.
    ///
    /// # Safety
    /// Only this copy's other tasks may access the destination's elements meanwhile.
    pub(crate) unsafe fn run_task(
        &self,
        isa: Isa,
        task: usize,
        src: &[u8],
        dst: &Disjoint<'_, u8>,
        dst_start: usize,
    ) {
        let (src, dst) =
            (src[..self.src_size].as_ptr(), dst.pointer(dst_start..dst_start + self.dst_size));
        // SAFETY: both spans were checked, and the caller's promise is passed on.
        unsafe { self.run_task_at(isa, task, src, dst) }
    }

    /// Runs one task, with each span beginning at an address. Gaps are neither read nor written.
    ///
    /// # Safety
    /// The source's elements are readable and the destination's writable. Only this copy's other
    /// tasks may access the latter meanwhile.
    pub(crate) unsafe fn run_task_at(&self, isa: Isa, task: usize, src: *const u8, dst: *mut u8) {
        assert!(
            src.addr().is_multiple_of(self.from.size())
                && dst.addr().is_multiple_of(self.to.size())
        );
        let piece = &self.pieces[self.pieces.partition_point(|piece| piece.first_task <= task) - 1];
        let (rows, columns, mut buffers) = (piece.rows, piece.columns, None);
        let prefetches = self.is_streamed
            && (rows.src, columns.dst) == (1, 1)
            && columns.src > 1
            && rows.count.min(columns.count) > FEW_PLANES;
        piece.for_each_tile(task, |src_offset, dst_offset, shape| {
            let src = Rectangle {
                start: src.wrapping_offset(src_offset * self.from.size() as isize),
                strides: [rows.src, columns.src],
            };
            let dst = Rectangle {
                start: dst.wrapping_offset(dst_offset * self.to.size() as isize),
                strides: [rows.dst, columns.dst],
            };
            if prefetches {
                prefetch_planes(isa, (src, dst), [self.from.size(), self.to.size()], shape);
            }
            // SAFETY: the tiles cover just the descriptors' elements, for which the caller
            // vouches. The destination is writable, so no two tiles share an element of it.
            unsafe {
                if piece.tiles.filler {
                    move_tile(
                        isa,
                        self.to.size(),
                        Rectangle { start: (&0u64 as *const u64).cast(), ..src },
                        dst,
                        shape,
                    );
                } else if let Some(gap) = piece.word_gap {
                    match self.to.size() {
                        1 => move_words::<u8, 4>(isa, (src, gap), dst, shape),
                        _ => move_words::<u16, 2>(isa, (src, gap), dst, shape),
                    }
                } else if self.only_moves() {
                    move_tile(isa, self.to.size(), src, dst, shape);
                } else if let Some(float_move) = self.float_move()
                    && suits_vectors(src.strides, dst.strides, shape)
                {
                    float_move(isa, src, dst, shape);
                } else {
                    self.convert_tile(
                        isa,
                        src,
                        dst,
                        shape,
                        buffers.get_or_insert_with(bytemuck::Zeroable::zeroed),
                    );
                }
                if self.flushes {
                    flush_tile(isa, dst, shape);
                }
            }
        });
    }

    /// Converts or adds a tile as one run, by way of a buffer on each side that is not contiguous.
    ///
    /// # Safety
    /// As for [`move_tile`].
    unsafe fn convert_tile(
        &self,
        isa: Isa,
        src: Rectangle<*const u8>,
        dst: Rectangle<*mut u8>,
        shape: TileShape,
        buffers: &mut [[u64; TILE]; 2],
    ) {
        let dense = [shape.columns as isize, 1];
        let is_dense = |strides: [isize; 2]| {
            (shape.rows == 1 || strides[0] == dense[0]) && (shape.columns == 1 || strides[1] == 1)
        };
        let (src_len, dst_len) = (
            shape.rows * shape.columns * self.from.size(),
            shape.rows * shape.columns * self.to.size(),
        );
        let [first, second] =
            buffers.each_mut().map(|buffer| bytemuck::cast_slice_mut::<u64, u8>(buffer));

        // SAFETY: the caller vouches for both tiles, a dense one is a slice, and no tile outgrows a buffer.
        unsafe {
            let values = if is_dense(src.strides) {
                slice::from_raw_parts(src.start, src_len)
            } else {
                move_tile(
                    isa,
                    self.from.size(),
                    src,
                    Rectangle { start: first[..src_len].as_mut_ptr(), strides: dense },
                    shape,
                );
                &first[..src_len]
            };
            if is_dense(dst.strides) && (!self.add || self.from == self.to) {
                let dst = slice::from_raw_parts_mut(dst.start, dst_len);
                return if self.add {
                    add(isa, self.to, values, dst)
                } else {
                    convert(isa, self.from, values, self.to, dst, self.conversion)
                };
            }
            let results = &mut second[..dst_len];
            convert(isa, self.from, values, self.to, results, self.conversion);
            if self.add {
                let old = Rectangle { start: dst.start.cast_const(), strides: dst.strides };
                move_tile(
                    isa,
                    self.to.size(),
                    old,
                    Rectangle { start: first[..dst_len].as_mut_ptr(), strides: dense },
                    shape,
                );
                add(isa, self.to, &first[..dst_len], results);
            }
            move_tile(
                isa,
                self.to.size(),
                Rectangle { start: results.as_ptr(), strides: dense },
                dst,
                shape,
            );
        }
    }
}
