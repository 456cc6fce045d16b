//! Borrowed buffers with a type, a shape and strides.

use super::error::{Error, Result};
use super::stream::Stream;
use super::tags::DType;
use crate::call::Loan;
#[cfg(feature = "cuda")]
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
use std::marker::PhantomData;
#[cfg(feature = "cuda")]
use std::sync::Arc;

mod sealed {
    pub trait Sealed {}
}

/// A type that a tensor can hold. FP8 and masks are `u8`, [reinterpreted](Tensor::reinterpret).
pub trait Element: Copy + sealed::Sealed {
    /// Its tag.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f32 => F32, f64 => F64, half::f16 => F16, half::bf16 => Bf16, u8 => U8, i8 => I8, u16 => U16, i16 => I16);
elements!(u32 => U32, i32 => I32, u64 => U64, i64 => I64);

/// What both kinds of tensor are. Every element lies within the loan.
pub(super) struct View<'a> {
    pub loan: Loan,
    pub stream: Stream,
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    /// When it is dropped, cudarc learns that the stream's work so far uses the buffer.
    #[cfg(feature = "cuda")]
    _use: Option<SyncOnDrop<'a>>,
    /// The borrow lasts until the drop, as that one's does, so that turning on `cuda` breaks no program.
    borrow: PhantomData<Box<dyn Send + Sync + 'a>>,
}

impl View<'_> {
    fn on_host<T: Element>(pointer: *const T, count: usize, is_writable: bool) -> Self {
        Self {
            loan: Loan { address: pointer.expose_provenance(), bytes: count * size_of::<T>(), is_writable },
            stream: Stream::Host,
            dtype: T::DTYPE,
            shape: vec![count as i64],
            strides: vec![1],
            #[cfg(feature = "cuda")]
            _use: None,
            borrow: PhantomData,
        }
    }

    fn count(&self) -> usize {
        self.loan.bytes / self.dtype.size()
    }

    fn contiguous(self, shape: &[usize]) -> Result<Self> {
        let mut strides = vec![0; shape.len()];
        let mut count = 1usize;
        for (stride, size) in strides.iter_mut().zip(shape).rev() {
            *stride = count;
            count = count.saturating_mul(*size);
        }
        if count != self.count() {
            return Err(Error::invalid(format!("the shape is {shape:?}; the buffer has {} values", self.count())));
        }
        self.strided(shape, &strides)
    }

    fn strided(self, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let reach =
            |end: usize, (size, stride): (&usize, &usize)| end.saturating_add((size - 1).saturating_mul(*stride));
        let needed = if shape.contains(&0) { 0 } else { shape.iter().zip(strides).fold(1, reach) };
        let signed = |sizes: &[usize]| sizes.iter().map(|size| i64::try_from(*size).ok()).collect::<Option<Vec<_>>>();
        let count = self.count();
        match (signed(shape), signed(strides)) {
            (Some(shape), Some(strides)) if shape.len() == strides.len() && needed <= count => {
                Ok(Self { shape, strides, ..self })
            }
            _ => {
                Err(Error::invalid(format!("the shape {shape:?} with strides {strides:?} does not fit {count} values")))
            }
        }
    }

    fn reinterpret(self, dtype: DType) -> Result<Self> {
        if dtype.size() != self.dtype.size() {
            return Err(Error::invalid(format!("{} and {} differ in size", self.dtype.name(), dtype.name())));
        }
        Ok(Self { dtype, ..self })
    }

    pub fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.loan.address)
    }
}

#[cfg(feature = "cuda")]
impl<'a> View<'a> {
    fn on_gpu<T: Element>(
        (address, used): (u64, SyncOnDrop<'a>),
        count: usize,
        is_writable: bool,
        [owner, stream]: [&Arc<CudaStream>; 2],
    ) -> Result<Self> {
        if owner.context() != stream.context() {
            return Err(Error::invalid("the buffer and the stream belong to different contexts"));
        }
        let view = Self::on_host(address as *const T, count, is_writable);
        Ok(Self { stream: Stream::Cuda(stream.clone()), _use: Some(used), ..view })
    }
}

/// Values that a call reads.
///
/// ```
/// # use mixprec::safe::Tensor;
/// let values = [0f32; 6];
/// let transposed = Tensor::new(&values, &[2, 3])?.strided(&[3, 2], &[1, 3])?;
/// assert!(Tensor::new(&values, &[2, 4]).is_err());
/// # Ok::<(), mixprec::safe::Error>(())
/// ```
pub struct Tensor<'a>(View<'a>);

/// Values that a call writes.
pub struct TensorMut<'a>(View<'a>);

impl<'a> Tensor<'a> {
    /// All of a slice, in row-major order.
    pub fn new<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        View::on_host(values.as_ptr(), values.len(), false).contiguous(shape).map(Self)
    }

    /// All of a `CudaSlice` or a view of one, in row-major order, for a call on `stream`.
    ///
    /// ```no_run
    /// # use mixprec::safe::{Cast, Tensor, TensorMut, cudarc};
    /// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    /// let (x, mut y) = (stream.clone_htod(&[1f32, 2.0])?, stream.alloc_zeros::<f64>(2)?);
    /// Cast::new(Tensor::cuda(&x, &[2], &stream)?, TensorMut::cuda(&mut y, &[2], &stream)?).run()?;
    /// # Ok::<(), mixprec::safe::Error>(())
    /// ```
    #[cfg(feature = "cuda")]
    pub fn cuda<T: Element>(
        values: &'a impl DevicePtr<T>,
        shape: &[usize],
        stream: &'a Arc<CudaStream>,
    ) -> Result<Self> {
        let streams = [values.stream(), stream];
        View::on_gpu::<T>(values.device_ptr(stream), values.len(), false, streams)?.contiguous(shape).map(Self)
    }
}

impl<'a> TensorMut<'a> {
    /// All of a slice, in row-major order.
    pub fn new<T: Element>(values: &'a mut [T], shape: &[usize]) -> Result<Self> {
        View::on_host(values.as_mut_ptr(), values.len(), true).contiguous(shape).map(Self)
    }

    /// All of a `CudaSlice` or a view of one, in row-major order, for a call on `stream`.
    #[cfg(feature = "cuda")]
    pub fn cuda<T: Element>(
        values: &'a mut impl DevicePtrMut<T>,
        shape: &[usize],
        stream: &'a Arc<CudaStream>,
    ) -> Result<Self> {
        let (count, owner) = (values.len(), values.stream().clone());
        View::on_gpu::<T>(values.device_ptr_mut(stream), count, true, [&owner, stream])?.contiguous(shape).map(Self)
    }
}

macro_rules! views {
    ($($tensor:ident),*) => {$(
        impl<'a> $tensor<'a> {
            /// The same buffer with another shape, and strides in elements. They must stay within it.
            pub fn strided(self, shape: &[usize], strides: &[usize]) -> Result<Self> {
                self.0.strided(shape, strides).map(Self)
            }

            /// The same bits as another type of the same size, such as `u8` as [`DType::E4m3`].
            pub fn reinterpret(self, dtype: DType) -> Result<Self> {
                self.0.reinterpret(dtype).map(Self)
            }

            pub(super) fn into_view(self) -> View<'a> {
                self.0
            }
        }
    )*};
}
views!(Tensor, TensorMut);

impl<'a> Tensor<'a> {
    pub(super) fn view(&self) -> &View<'a> {
        &self.0
    }
}
