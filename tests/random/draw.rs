//! Seeded choices of tags, sizes, strides and buffers. Each is a valid one unless it comes out wild.

use super::memory::{SLOT_BYTES, Slots, contents};
use crate::support::ok;
use mixprec::*;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::fmt::{Debug, Write};
use std::ptr::{null, null_mut};

pub const FLOATS: &[mxp_dtype] = &[MXP_DTYPE_F32, MXP_DTYPE_F16, MXP_DTYPE_BF16];
pub const NUMBERS: &[mxp_dtype] = &[MXP_DTYPE_F32, MXP_DTYPE_F16, MXP_DTYPE_BF16, MXP_DTYPE_F64];

/// A buffer with more elements is NULL, even if it broadcasts a few. This bounds a call's work.
const MOST_ELEMENTS: i64 = 1 << 18;

/// What is wrong with one buffer of an otherwise valid call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It is in the other side's memory.
    Foreign,
    /// Its last element is past the end of its allocation.
    Short,
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// The chance that a choice is wild.
    pub wildness: f64,
    /// The chance that a size is 0 or vast, while all else may stay valid.
    pub extremity: f64,
    /// A buffer's number, and its fault.
    pub victim: Option<(usize, Fault)>,
    /// The solver to ask for, which may be NULL, in place of a random one.
    pub solver: Option<*const c_char>,
}

pub struct Placed {
    pub name: &'static str,
    pub at: *mut u8,
    pub bytes: usize,
    pub elements: usize,
    /// Whether its bytes after the call depend on nothing but the seed.
    pub repeatable: bool,
}

/// The product of counts, or -1 if one is negative.
pub fn times<const N: usize>(counts: [i64; N]) -> i64 {
    if counts.iter().any(|&count| count < 0) { -1 } else { counts.into_iter().fold(1, i64::saturating_mul) }
}

/// How many blocks of `size` cover `count`, which is itself the answer if it is not positive.
pub fn blocks(count: i64, size: i64) -> i64 {
    if count <= 0 { count } else { (count - 1) / size.max(1) + 1 }
}

pub struct Draw<'a, 'b> {
    pub slots: &'a mut Slots<'b>,
    pub rng: SmallRng,
    pub manner: Manner,
    /// Whether sizes, strides and addresses suit the fast solvers.
    pub round: bool,
    pub operation: &'static CStr,
    pub placed: Vec<Placed>,
    /// The workspace's name, its alignment, and the pointer and size to fill in.
    pub workspace: Option<(&'static str, usize, *mut *mut c_void, *mut usize)>,
    /// Every struct and list of numbers so far, for a failure to print.
    pub notes: String,
    kept: Vec<Box<dyn Any>>,
}

impl<'a, 'b> Draw<'a, 'b> {
    pub fn new(slots: &'a mut Slots<'b>, operation: &'static CStr, seed: u64, manner: Manner) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (round, notes) = (rng.random_bool(0.6), format!("{operation:?}, seed {seed}\n"));
        Self { slots, rng, manner, round, operation, placed: Vec::new(), workspace: None, notes, kept: Vec::new() }
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.rng.random_bool(chance)
    }

    pub fn is_wild(&mut self) -> bool {
        self.chance(self.manner.wildness)
    }

    /// For what the library must trust.
    pub fn tamely<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> T {
        let manner = self.manner;
        self.manner = Manner { wildness: 0.0, extremity: 0.0, ..manner };
        let value = draw(self);
        self.manner = manner;
        value
    }

    pub fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        *values.choose(&mut self.rng).unwrap()
    }

    pub fn tag(&mut self, valid: &[i32]) -> i32 {
        let near = self.rng.random_range(-1..20);
        if self.is_wild() { self.pick(&[near, near, near, 0, i32::MAX, i32::MIN]) } else { self.pick(valid) }
    }

    pub fn flag(&mut self) -> i32 {
        self.tag(&[0, 1])
    }

    pub fn float(&mut self, valid: f32) -> f32 {
        if self.is_wild() { self.pick(&[0.0, -1.0, 1.0, 1e-44, f32::MAX, f32::INFINITY, f32::NAN]) } else { valid }
    }

    pub fn number(&mut self, valid: i64) -> i64 {
        if !self.is_wild() {
            return valid;
        }
        let any = self.rng.random_range(0..63);
        let power = 1 << self.pick(&[any, any, 16, 31, 32, 56]);
        let small = self.rng.random_range(1..40);
        let near = [valid.wrapping_sub(1), valid.wrapping_add(1), small, 1, 0, 0, 0, 0];
        let far = [power - 1, power, power, power, power + 1, -1, self.pick(&[i64::MIN, i64::MAX])];
        self.pick(&[&near[..], &far].concat())
    }

    fn size(&mut self, valid: i64) -> i64 {
        if !self.chance(self.manner.extremity) {
            return self.number(valid);
        }
        let any = 1 << self.rng.random_range(10..=56);
        self.pick(&[0, 0, 0, 1, any, any, any, any - 1, (1 << 30) - 1024, (1 << 31) - 1024, i32::MAX.into(), 1 << 56])
    }

    /// From 1 to `most`, and more often small.
    pub fn count(&mut self, most: i64) -> i64 {
        let bound = self.rng.random_range(1..=most);
        let count = self.rng.random_range(1..=bound);
        self.size(count)
    }

    /// The same, in whole steps if the call is round.
    pub fn width(&mut self, most: i64, step: i64) -> i64 {
        let step = if self.round { step } else { 1 };
        let steps = self.tamely(|draw| draw.count(most / step));
        self.size(steps * step)
    }

    /// The axes in any order, some with gaps, over runs of `run` adjacent elements.
    pub fn strides<const N: usize>(&mut self, run: i64, lengths: [i64; N]) -> [i64; N] {
        let (mut order, mut strides, mut span): ([usize; N], _, _) = (std::array::from_fn(|i| i), [0; N], run);
        order.shuffle(&mut self.rng);
        for axis in order {
            let stride = span.saturating_add(self.pick(if self.round { &[0, 0, 16] } else { &[0, 1, 3] }));
            // The strides of vast sizes would be refused before anything else was looked at.
            strides[axis] =
                if stride > 1 << 56 || stride > 1 << 20 && self.chance(0.2) { 0 } else { self.number(stride) };
            span = times([stride, lengths[axis].max(1)]);
        }
        strides
    }

    /// NULL, or memory that covers runs of `run` elements along axes with these strides and lengths.
    pub fn covering<T>(&mut self, name: &'static str, dtype: mxp_dtype, run: i64, axes: &[(i64, i64)]) -> *mut T {
        let count = axes.iter().fold(run, |count, &(_, length)| times([count, length]));
        let reach = |span: i64, &(stride, length): &(i64, i64)| match length {
            ..=1 => span,
            _ if stride < 0 => i64::MAX,
            _ => span.saturating_add(times([stride, length - 1])),
        };
        let (elements, size) =
            (if count == 0 { 0 } else { axes.iter().fold(run, reach) }, mxp_dtype_size(dtype).max(1));
        if !(0..=MOST_ELEMENTS).contains(&count) || elements >= (SLOT_BYTES / size) as i64 {
            return null_mut();
        }
        let values = contents(if self.is_wild() { 0 } else { dtype });
        let first = 8 * self.rng.random_range(0..SLOT_BYTES / 8);
        self.place(name, size, &values[first..][..elements as usize * size]).cast()
    }

    /// Puts bytes at one end of the next slot, unless they are to be NULL or the victim.
    pub fn place(&mut self, name: &'static str, size: usize, values: &[u8]) -> *mut u8 {
        let (bytes, start) = (values.len(), self.slots.start(self.placed.len()));
        let last = SLOT_BYTES - bytes;
        let mut offset = if self.chance(0.2) { 0 } else { last & if self.round { !15 } else { !0 } };
        if self.is_wild() && self.chance(0.4) {
            if self.chance(0.7) {
                return null_mut();
            }
            offset = last - 1;
        }
        let at = match self.manner.victim.filter(|(index, _)| *index == self.placed.len()) {
            Some((_, Fault::Foreign)) => self.slots.foreign(),
            Some((_, Fault::Short)) => start.wrapping_add(last + size),
            None => {
                self.slots.copy(start.wrapping_add(offset), values.as_ptr(), bytes);
                start.wrapping_add(offset)
            }
        };
        self.placed.push(Placed { name, at, bytes, elements: bytes / size, repeatable: true });
        at
    }

    pub fn array<T>(&mut self, name: &'static str, dtype: mxp_dtype, count: i64) -> *mut T {
        self.covering(name, dtype, count, &[])
    }

    pub fn tensor<T, const N: usize>(
        &mut self,
        name: &'static str,
        dtype: mxp_dtype,
        run: i64,
        lengths: [i64; N],
    ) -> (*mut T, [i64; N]) {
        let strides = self.strides(run, lengths);
        (self.covering(name, dtype, run, &std::array::from_fn::<_, N, _>(|i| (strides[i], lengths[i]))), strides)
    }

    pub fn rows(&mut self, name: &'static str, dtype: mxp_dtype, rows: i64, cols: i64) -> (*mut c_void, i64) {
        let (base, [stride]) = self.tensor(name, dtype, cols, [rows]);
        (base, stride)
    }

    /// Half the time, NULL pointers and zeros.
    pub fn maybe<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> T {
        self.given(0.5, draw)
    }

    /// `T` is made of pointers and numbers.
    pub fn given<T>(&mut self, chance: impl Into<f64>, draw: impl FnOnce(&mut Self) -> T) -> T {
        if self.chance(chance.into()) { draw(self) } else { unsafe { std::mem::zeroed() } }
    }

    pub fn list<T: Debug, U>(&mut self, name: &'static str, values: &[T]) -> *mut U {
        writeln!(self.notes, "{name}: {:?}", &values[..values.len().min(40)]).unwrap();
        let bytes = unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        let at = self.place(name, align_of::<T>(), bytes);
        // Not by its address alone, which an empty buffer at the end of another slot may share.
        self.placed
            .last_mut()
            .into_iter()
            .filter(|placed| placed.at == at)
            .for_each(|placed| placed.repeatable = false);
        at.cast()
    }

    /// `count` values in the stream's memory, of which `valid` gives each from its index.
    pub fn integers(
        &mut self,
        name: &'static str,
        count: i64,
        mut valid: impl FnMut(&mut Self, i64) -> i64,
    ) -> *mut i32 {
        if !(0..=MOST_ELEMENTS).contains(&count) {
            return null_mut();
        }
        let mut value = |index| {
            let value = valid(self, index);
            self.number(value) as i32
        };
        let values: Vec<i32> = (0..count).map(&mut value).collect();
        self.list(name, &values)
    }

    /// Values from 0 to below `bound`.
    pub fn indices(&mut self, name: &'static str, count: i64, bound: i64) -> *mut i32 {
        self.integers(name, count, |draw, _| draw.rng.random_range(0..bound.max(1)))
    }

    /// Rising values up to `total`.
    pub fn ends(&mut self, name: &'static str, count: i64, total: i64) -> *mut i32 {
        let (share, mut end) = (total.max(0) / count.max(1), 0i64);
        self.integers(name, count, |draw, _| {
            end = total.min(end.saturating_add(draw.rng.random_range(0..=share.saturating_mul(2).max(1))));
            end
        })
    }

    /// Keeps a value in host memory for as long as the call.
    pub fn host<T: Debug + 'static>(&mut self, value: T) -> *mut T {
        writeln!(self.notes, "{value:?}").unwrap();
        self.kept.push(Box::new(value));
        self.kept.last_mut().unwrap().downcast_mut().unwrap()
    }

    /// NULL, or a scalar in the host's memory or the stream's.
    pub fn scalar(&mut self, name: &'static str, in_stream_memory: i32) -> *const f32 {
        let value = self.float(0.5);
        self.maybe(|draw| if in_stream_memory != 0 { draw.array(name, MXP_DTYPE_F32, 1) } else { draw.host(value) })
    }

    /// A struct of zeros but for its `struct_size`.
    pub fn blank<T>(&mut self) -> T {
        let mut value: T = unsafe { std::mem::zeroed() };
        let size = if self.is_wild() && self.chance(0.1) { self.pick(&[0, 8, usize::MAX]) } else { size_of::<T>() };
        unsafe { (&raw mut value).cast::<usize>().write(size) };
        value
    }

    /// Mostly NULL, and otherwise one of the operation's solvers for this side.
    pub fn solver(&mut self) -> *const c_char {
        let solvers = self.slots.backend.solvers(self.operation);
        let drawn = match self.is_wild() && self.chance(0.2) {
            true => self.pick(&[c"", c"cpu_portable", c"simt"]).as_ptr(),
            false if self.chance(0.4) => self.pick(&solvers),
            false => null(),
        };
        self.manner.solver.unwrap_or(drawn)
    }

    /// The repeatable buffers, once the stream is done.
    pub fn results(&self) -> Vec<(&'static str, Vec<u8>)> {
        let read = |placed: &Placed| {
            let mut bytes = vec![0; placed.bytes];
            self.slots.copy(bytes.as_mut_ptr(), placed.at, placed.bytes);
            (placed.name, bytes)
        };
        let results = self.placed.iter().filter(|placed| placed.repeatable).map(read).collect();
        ok(unsafe { mxp_stream_synchronize(self.slots.backend.stream) });
        results
    }
}
