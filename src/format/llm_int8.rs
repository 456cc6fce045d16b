//! bitsandbytes' LLM.int8 (Dettmers et al.): a signed byte times its row's absmax, and then times 1/127.

use super::ct_int8;
use super::traits::Traits;
use crate::base::DType;

pub const TRAITS: Traits =
    Traits { scale_dtypes: &[DType::F32], other_planes: &[], factor: 1.0 / 127.0, encoder: None, ..ct_int8::TRAITS };
