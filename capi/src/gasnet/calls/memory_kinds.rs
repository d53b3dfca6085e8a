//! Memory kinds. Host memory has one already, and there is no device memory.

use std::ffi::{c_int, c_uint};

use crate::base::abi::{Flags, Out};
use crate::base::error::{fatal, fault, given, require_no_flags, status};
use crate::gasnet::objects::client::Client;

/// The start of `gex_MK_Create_args_t`.
#[repr(C)]
struct Arguments {
    flags: u64,
    class: c_uint,
}

/// It gives `GASNET_ERR_BAD_ARG` for every class, as a GASNet that was built without them does.
#[unsafe(no_mangle)]
extern "C" fn gex_MK_Create(
    out: Out<usize>,
    client: Option<&Client>,
    arguments: Option<&Arguments>,
    flags: Flags,
) -> c_int {
    status(|| {
        given(client.filter(|_| out.is_wanted()))?;
        require_no_flags("gex_MK_Create", flags)?;
        let class = given(arguments)?.class;
        Err(match ["CUDA_UVA", "HIP", "ZE"].get((class as usize).wrapping_sub(1)) {
            Some(name) => fault!(Unsupported, "farside has no device memory, so no kind of GEX_MK_CLASS_{name}"),
            None => fault!(BadArgument, "no kind can be created of class {class}; host memory is GEX_MK_HOST"),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_MK_Destroy(_: usize, _: Flags) {
    fatal!(BadArgument, "gex_MK_Destroy takes a kind from gex_MK_Create, and that makes none");
}
