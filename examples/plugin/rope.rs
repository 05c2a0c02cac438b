//! A plugin in Rust, with the structs of opdiff/plugin.h declared as far as it reads them:
//!   rustc -O --edition 2021 --crate-type cdylib rope.rs
//!   opdiff run --target ./librope.so
use std::ffi::{c_char, c_int, c_void};
use std::slice::{from_raw_parts, from_raw_parts_mut};

#[repr(C)]
struct Tensor {
    name: *const c_char,
    dtype: *const c_char,
    data: *mut c_void,
    rank: i64,
    shape: *const i64,
}

#[repr(C)]
struct Call {
    op: *const c_char,
    path: *const c_char,
    text: *const c_char,
    input_count: i64,
    inputs: *const *const Tensor,
    output_count: i64,
    outputs: *const *const Tensor,
}

#[repr(C)]
struct Kernel(*const c_char, unsafe extern "C" fn(&Call) -> c_int);

#[repr(C)]
pub struct Kernels(i64, i64, *const Kernel);

/// The kernel under test.
fn rotate(x: &[f32], positions: &[i64], y: &mut [f32], dim: usize) {
    let per_token = x.len() / positions.len();
    for i in (0..x.len()).step_by(2) {
        let frequency = 10000f32.powf(-((i % dim) as f32) / dim as f32);
        let (sin, cos) = (positions[i / per_token] as f32 * frequency).sin_cos();
        y[i] = x[i] * cos - x[i + 1] * sin;
        y[i + 1] = x[i] * sin + x[i + 1] * cos;
    }
}

unsafe extern "C" fn run(call: &Call) -> c_int {
    let (x, positions, y) = (&**call.inputs, &**call.inputs.add(1), &**call.outputs);
    let shape = from_raw_parts(x.shape, 3);
    let size = shape.iter().product::<i64>() as usize;
    rotate(
        from_raw_parts(x.data.cast(), size),
        from_raw_parts(positions.data.cast(), shape[0] as usize),
        from_raw_parts_mut(y.data.cast(), size),
        shape[2] as usize,
    );
    0
}

#[no_mangle]
pub extern "C" fn opdiff_plugin() -> &'static Kernels {
    const KERNEL: Kernel = Kernel(b"rope path=fp32 pairing=interleaved\0".as_ptr().cast(), run);
    &Kernels(1, 1, &KERNEL)
}
