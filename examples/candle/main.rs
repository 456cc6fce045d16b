//! A quantized linear layer as a candle operation: `cargo run`, or `cargo run --features cuda`.

use candle_core::{CpuStorage, CustomOp1, Device, Error, Layout, Result, Shape, Tensor};
use mixprec::safe::{self, Dequantize, Encoding, Format, Matmul, Stream, TensorMut, Weight};

/// `y = x * weight^T`, in f32.
struct Linear(Weight<'static>);

impl Linear {
    /// Where x lies in its storage, and the shape of y.
    fn plan(&self, layout: &Layout) -> Result<(std::ops::Range<usize>, Shape)> {
        let (start, end) = layout.contiguous_offsets().ok_or_else(|| Error::msg("x must be contiguous"))?;
        let (_, leading) = layout.dims().split_last().ok_or_else(|| Error::msg("x must have an axis"))?;
        Ok((start..end, [leading, &[self.0.rows()]].concat().into()))
    }

    fn multiply(&self, x: safe::Result<safe::Tensor>, y: safe::Result<TensorMut>) -> Result<()> {
        x.and_then(|x| Matmul::new(x, &self.0, y?).run()).map_err(Error::wrap)
    }
}

impl CustomOp1 for Linear {
    fn name(&self) -> &'static str {
        "mixprec-linear"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (range, shape) = self.plan(layout)?;
        let (x, mut y) = (&storage.as_slice::<f32>()?[range], vec![0f32; shape.elem_count()]);
        self.multiply(safe::Tensor::new(x, layout.dims()), TensorMut::new(&mut y, shape.dims()))?;
        Ok((CpuStorage::F32(y), shape))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(
        &self,
        storage: &candle_core::CudaStorage,
        layout: &Layout,
    ) -> Result<(candle_core::CudaStorage, Shape)> {
        let ((range, shape), device) = (self.plan(layout)?, storage.device.clone());
        let (x, mut y) = (storage.as_cuda_slice::<f32>()?.slice(range), device.alloc_zeros::<f32>(shape.elem_count())?);
        let stream = device.cuda_stream();
        self.multiply(safe::Tensor::cuda(&x, layout.dims(), &stream), TensorMut::cuda(&mut y, shape.dims(), &stream))?;
        Ok((candle_core::CudaStorage::wrap_cuda_slice(y, device), shape))
    }
}

fn stream_of(device: &Device) -> Stream {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(gpu) => Stream::Cuda(gpu.cuda_stream()),
        _ => Stream::Host,
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let (device, shape) = (Device::cuda_if_available(0)?, [96, 256]);
    let mut values = Tensor::randn(0f32, 1.0, &shape, &Device::Cpu)?.flatten_all()?.to_vec1::<f32>()?;
    let weight = Weight::quantize(safe::Tensor::new(&values, &shape)?, Encoding::new(Format::Nf4))?;
    let x = Tensor::randn(0f32, 1.0, (2, 3, shape[1]), &device)?;
    let y = x.apply_op1_no_bwd(&Linear(weight.copy_to(&stream_of(&device))?.repack()?))?;

    Dequantize::new(&weight, TensorMut::new(&mut values, &shape)?).run()?;
    let expected = x.broadcast_matmul(&Tensor::from_vec(values, &shape, &device)?.t()?)?;
    let error = (&y - expected)?.abs()?.max_all()?.to_scalar::<f32>()?;
    println!("y is {:?}, and within {error:.1e} of candle's product", y.shape());
    if error < 1e-3 { Ok(()) } else { Err("that is too much".into()) }
}
