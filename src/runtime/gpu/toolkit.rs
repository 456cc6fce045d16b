//! The toolkit and the architectures that the kernels were built with.

include!(concat!(env!("OUT_DIR"), "/toolkit.rs"));
