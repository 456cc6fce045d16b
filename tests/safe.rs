//! `mixprec::safe`. The Python tests check every form's numbers, since all three layers share one description.

use mixprec::safe::*;

fn ramp(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index * 37 % 23) as f32 - 11.0).collect()
}

fn nf4(rows: usize, cols: usize) -> Result<Weight<'static>> {
    let mut encoding = Encoding::new(Format::Nf4);
    encoding.nested_blocksize = 256;
    Weight::quantize(Tensor::new(&ramp(rows * cols), &[rows, cols])?, encoding)
}

fn decoded(weight: &Weight) -> Result<Vec<f32>> {
    let shape = [weight.experts().max(1), weight.rows(), weight.cols()];
    let mut values = vec![f32::NAN; shape.iter().product()];
    Dequantize::new(weight, TensorMut::new(&mut values, &shape)?).run()?;
    Ok(values)
}

fn assert_product(y: &[f32], x: &[f32], weight: &Weight) {
    let w = decoded(weight).unwrap();
    let rows = x.chunks(weight.cols()).flat_map(|x| w.chunks(weight.cols()).map(move |w| x.iter().zip(w)));
    let expected: Vec<f32> = rows.map(|pairs| pairs.map(|(x, w)| x * w).sum()).collect();
    assert_eq!(y.len(), expected.len());
    assert!(y.iter().zip(&expected).all(|(y, expected)| (y - expected).abs() < 0.01), "{y:?} is not {expected:?}");
}

fn assert_refused<T>(result: Result<T>, message: &str) {
    let error = result.err().expect("it must be refused");
    assert!(error.status() == Status::InvalidArgument && error.to_string().contains(message), "{error:?}");
}

#[test]
fn weights_that_share_x_have_their_own_shapes() -> Result<()> {
    let (weight, x, mut wide, mut narrow) = (nf4(5, 64)?, ramp(6 * 64), [0f32; 30], [0f32; 12]);
    let part = weight.view(1..3, 0..64)?;
    Matmul::new(Tensor::new(&x, &[2, 3, 64])?, &weight, TensorMut::new(&mut wide, &[6, 5])?)
        .also(&part, TensorMut::new(&mut narrow, &[6, 2])?)
        .alpha(1.0)
        .run()?;
    assert_product(&wide, &x, &weight);
    assert_product(&narrow, &x, &part);
    Ok(())
}

#[test]
fn a_transposed_operand_is_column_major() -> Result<()> {
    let (a, b, mut d) = (ramp(6), ramp(12), [0f32; 8]);
    let transposed = Tensor::new(&b, &[4, 3])?.strided(&[3, 4], &[1, 3])?;
    Gemm::new(Tensor::new(&a, &[2, 3])?, transposed, TensorMut::new(&mut d, &[2, 4])?).run()?;
    assert_product(&d, &a, &Weight::dense(Tensor::new(&b, &[4, 3])?)?);
    Ok(())
}

#[test]
fn copies_shards_and_stacks_decode_alike() -> Result<()> {
    let weight = nf4(4, 128)?;
    let (values, view) = (decoded(&weight)?, weight.view(2..4, 0..128)?);
    for other in [view.copy_to(&Stream::Host)?, view.shard()?, view.repack()?] {
        assert_eq!(decoded(&other)?, values[256..]);
    }
    assert_eq!(decoded(&Weight::stack(&[nf4(4, 128)?, nf4(4, 128)?])?)?, values.repeat(2));
    Ok(())
}

#[test]
fn lengths_types_and_strides_are_checked() -> Result<()> {
    let (weight, x, mut y) = (nf4(2, 64)?, ramp(128), [0f32; 2]);
    assert_refused(Tensor::new(&x, &[3, 64]), "the buffer has 128 values");
    assert_refused(Tensor::new(&x, &[128])?.strided(&[2, 64], &[65, 1]), "does not fit");
    assert_refused(Tensor::new(&x, &[128])?.strided(&[3, 2], &[usize::MAX / 2, 1]), "does not fit");
    assert_refused(Tensor::new(&x, &[128])?.reinterpret(DType::F16), "differ in size");
    let mut multiply = |x: Tensor| Matmul::new(x, &weight, TensorMut::new(&mut y, &[2])?).run();
    assert_refused(multiply(Tensor::new(&x, &[128])?), "where k is 128");
    assert_refused(multiply(Tensor::new(&x, &[2, 64])?), "where m is 2");
    assert_refused(multiply(Tensor::new(&x, &[128])?.strided(&[64], &[2])?), "that of k must be 1");
    let mut rows = [0f32; 64];
    let lookup = Embedding::new(&weight, Tensor::new(&[1i64], &[1])?, TensorMut::new(&mut rows, &[1, 64])?);
    assert_refused(lookup.run(), "indices is i64; it must be i32");
    assert_eq!((y, rows), ([0.0; 2], [0.0; 64]));
    Ok(())
}

#[test]
fn a_borrowed_weight_is_never_written() -> Result<()> {
    let checkpoint = Checkpoint::open("tests/data/checkpoint.safetensors")?;
    let weights = checkpoint.names()?.into_iter().map(|name| checkpoint.get(&name)).collect::<Result<Vec<_>>>()?;
    let owned = nf4(2, 64)?;
    for mut weight in [weights.into_iter().find(|it| it.format() == Format::Nf4).unwrap(), owned.view(0..2, 0..64)?] {
        let (values, shape) = (decoded(&weight)?, [weight.rows(), weight.cols()]);
        assert_refused(QuantizeInto::new(Tensor::new(&values, &shape)?, &mut weight).run(), "writes");
    }
    assert_eq!(checkpoint.get("absent").err().map(|error| error.status()), Some(Status::NotFound));
    Ok(())
}

#[test]
fn the_committed_layers_are_current() {
    macro_rules! check {
        ($($path:literal),*) => {$(
            let generated = include_str!(concat!(env!("OUT_DIR"), "/committed/", $path));
            assert!(generated == include_str!(concat!("../", $path)), "{} is stale; run `make header`", $path);
        )*};
    }
    check!("include/mixprec/enums.hpp", "include/mixprec/operations.hpp", "python/mixprec/_operations.py");
    #[cfg(not(feature = "prefixed-only"))]
    check!("python/mixprec/_abi.py");
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "it needs a GPU"]
fn cudarcs_buffers() -> Result<()> {
    let context = cudarc::driver::CudaContext::new(0)?;
    let (on_host, x) = (nf4(8, 64)?, ramp(40 * 64));
    for stream in [context.default_stream(), context.new_stream()?] {
        let (on_gpu, mut y) = (stream.clone_htod(&x)?, stream.alloc_zeros::<f32>(40 * 8)?);
        let weight = on_host.copy_to(&Stream::Cuda(stream.clone()))?.repack()?;
        let mut multiply = |weight| {
            Matmul::new(Tensor::cuda(&on_gpu, &[40, 64], &stream)?, weight, TensorMut::cuda(&mut y, &[40, 8], &stream)?)
                .run()
        };
        assert_refused(multiply(&on_host), "weight is on another stream");
        multiply(&weight)?;
        assert_product(&stream.clone_dtoh(&y)?, &x, &on_host);

        let quantized = Weight::quantize(Tensor::cuda(&on_gpu, &[40, 64], &stream)?, Encoding::new(Format::Q8_0))?;
        let expected = Weight::quantize(Tensor::new(&x, &[40, 64])?, Encoding::new(Format::Q8_0))?;
        assert_eq!(decoded(&quantized.copy_to(&Stream::Host)?)?, decoded(&expected)?);
    }
    Ok(())
}
