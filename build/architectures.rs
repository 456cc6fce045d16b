//! Which GPUs the kernels are compiled for.

use crate::nvcc::{Nvcc, oldest_architecture};
use crate::{Result, setting};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

const DEFAULT: [u32; 3] = [75, 80, 90];

/// The first with bf16 tensor cores and `cp.async`.
const AMPERE: u32 = 80;

/// Compute capabilities, as in 90, in ascending order. There is at least one.
pub struct Architectures(pub Vec<u32>);

impl Architectures {
    /// Those of `MIXPREC_CUDA_ARCHS`, or else the default ones and this machine's.
    pub fn chosen(nvcc: &Nvcc) -> Result<Self> {
        let Some(list) = setting("MIXPREC_CUDA_ARCHS") else {
            return Ok(Self(BTreeSet::from_iter(native(nvcc)?.into_iter().chain(DEFAULT)).into_iter().collect()));
        };
        let malformed = || format!("MIXPREC_CUDA_ARCHS is '{list}'; it takes numbers and 'native', as in '80 90'");
        let mut numbers = BTreeSet::new();
        for word in list.split([' ', ',', ';']).filter(|word| !word.is_empty()) {
            if word == "native" {
                let found = Some(native(nvcc)?).filter(|found| !found.is_empty());
                numbers.extend(
                    found.ok_or("MIXPREC_CUDA_ARCHS has 'native', but nvidia-smi lists no GPU that nvcc knows")?,
                );
            } else {
                numbers.insert(word.parse().map_err(|_| malformed())?);
            }
        }
        if numbers.is_empty() { Err(malformed().into()) } else { Ok(Self(numbers.into_iter().collect())) }
    }

    /// The one that also goes in as PTX, which any GPU from it on can load: the oldest from Ampere on, or the newest.
    pub fn as_ptx(&self) -> u32 {
        let newest = self.0[self.0.len() - 1];
        self.0.iter().copied().find(|&number| number >= AMPERE).unwrap_or(newest)
    }

    /// nvcc's flags for a file: machine code for each architecture that can run it, and the PTX.
    pub fn flags(&self, source: &Path) -> Vec<String> {
        let oldest = oldest_architecture(source);
        if oldest == 90 {
            return vec!["-gencode=arch=compute_90a,code=sm_90a".into()];
        }
        let ptx = self.as_ptx().max(oldest);
        let others = self.0.iter().filter(|&&number| number >= oldest && number != ptx);
        let mut flags: Vec<String> = others.map(|n| format!("-gencode=arch=compute_{n},code=sm_{n}")).collect();
        flags.push(format!("-gencode=arch=compute_{ptx},code=[sm_{ptx},compute_{ptx}]"));
        flags
    }
}

/// Those of this machine's GPUs that the library supports and nvcc knows. A machine with no `nvidia-smi` has none.
fn native(nvcc: &Nvcc) -> Result<Vec<u32>> {
    let query = Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]).output();
    let Ok(answer) = query else { return Ok(Vec::new()) };
    let answer = String::from_utf8_lossy(&answer.stdout);
    let known = nvcc.known_architectures()?;
    let numbers = answer.lines().filter_map(|line| line.trim().replace('.', "").parse().ok());
    Ok(numbers.filter(|number| *number >= DEFAULT[0] && known.contains(number)).collect())
}
